#include "core/model/families/family.h"

#include <vector>

#include "core/model/families/lineage.h"

namespace kvlens {
namespace {

template <typename Item>
std::vector<Item> of_all_lineages(std::span<const Item> Lineage::*part) {
  std::vector<Item> all;
  for (const Lineage& lineage :
       {llama_lineage(), mistral_lineage(), qwen_lineage(), deepseek_lineage(), gemma_lineage(),
        gpt_lineage(), nemotron_lineage(), sized_lineage()}) {
    all.insert(all.end(), (lineage.*part).begin(), (lineage.*part).end());
  }
  return all;
}

}  // namespace

std::span<const Family> families() {
  static const std::vector<Family> all = of_all_lineages(&Lineage::families);
  return all;
}

std::span<const Wrapper> wrappers() {
  static const std::vector<Wrapper> all = of_all_lineages(&Lineage::wrappers);
  return all;
}

}  // namespace kvlens
