#include "core/runtime/codec/transforms/transform.h"

#include "core/base/error.h"

namespace kvlens {

const char* check_divisors(const std::vector<float>& numbers, int /*dim*/) {
  for (const float number : numbers) {
    if (number < 0) return "is negative";
    if (!std::isnormal(number)) return "is zero";
  }
  return nullptr;
}

void TableBuilder::add_rope() {
  if (rope.frequencies != kNoTable) return;
  if (2 * site.rope.pairs() > site.dim) {
    throw InputError("the capture gives {} RoPE frequencies for head size {}", site.rope.pairs(),
                     site.dim);
  }
  rope = {site.rope.pairs(), site.rope.adjacent_pairs, add(site.rope.frequencies)};
}

}  // namespace kvlens
