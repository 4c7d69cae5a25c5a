#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {

std::vector<TransformOption> BlockRope::options() {
  constexpr int kLongestBlock = 65536;
  return {
      {{"rope_block", "Counts the positions of keys from the start of each block of this size",
        "a code, and no before_rope", 0, kLongestBlock},
       TransformOption::Field::of(&BlockRope::tokens),
       [](const Transforms& transforms, QuantizerKind) { return !transforms.has<UndoRope>(); }}};
}

BlockRope::Tables BlockRope::tables(TableBuilder& builder) const {
  builder.add_rope();
  return {tokens};
}

}  // namespace kvlens
