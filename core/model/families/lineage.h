#pragma once

#include "core/model/families/family.h"

namespace kvlens {

/// Families that descend from one another, and the multimodal models built on them.
struct Lineage {
  std::span<const Family> families;
  std::span<const Wrapper> wrappers{};
};

Lineage llama_lineage();
Lineage mistral_lineage();
Lineage qwen_lineage();
Lineage deepseek_lineage();
Lineage gemma_lineage();
Lineage gpt_lineage();
Lineage nemotron_lineage();
/// Those of which only the cache and the size are known.
Lineage sized_lineage();

constexpr Family renamed(Family family, std::string_view model_type) {
  family.model_type = model_type;
  return family;
}

constexpr Family with_images(Family family, std::string_view model_type, const char* defaults) {
  family.defaults = defaults;
  family.has_position_axes = true;
  return renamed(family, model_type);
}

}  // namespace kvlens
