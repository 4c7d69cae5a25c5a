#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {

std::vector<TransformOption> UndoRope::options() {
  return {{{"before_rope", "Quantizes keys as they were before RoPE"},
           TransformOption::Field::of(&UndoRope::enabled)}};
}

UndoRope::Tables UndoRope::tables(TableBuilder& builder) const {
  builder.add_rope();
  return {true};
}

}  // namespace kvlens
