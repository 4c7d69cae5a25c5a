#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {

std::vector<TransformOption> Centre::options() {
  return {{{"centre", "Subtracts each head's calibrated mean, with RoPE applied to it for keys"},
           TransformOption::Field::of(&Centre::enabled)}};
}

std::vector<TransformArray> Centre::arrays() { return {{"mean", &Arrays::mean, one_per_channel}}; }

void Centre::fit(FitData& data, TransformFits& fit) const {
  const Moments& moments = data.before_rope();
  for (size_t i = 0; i < moments.size(); ++i)
    fit.mean.push_back(static_cast<float>(moments.mean(i)));
}

Centre::Tables Centre::tables(TableBuilder& builder) const {
  builder.add_rope();
  const bool may_skip = scales_by_length(builder.quantizer.scale);
  // The length that matters is the one that the quantizer sees, after any balancing.
  return {.mean = builder.add(builder.fit.mean),
          .length_scale = may_skip ? builder.add(builder.fit.channel_scale) : kNoTable,
          .follows_rope = !builder.transforms.has<UndoRope>(),
          .rope_block = builder.transforms.get<BlockRope>().tokens,
          .may_skip = may_skip};
}

}  // namespace kvlens
