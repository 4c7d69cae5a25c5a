#include "core/measure/quality/kl_limit.h"

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {

std::optional<std::string> kl_limit_failure(const Quality& quality, double limit, int64_t context) {
  const Plan& plan = quality.plan;
  if (!(quality.kl_mean <= limit))  // NaN fails too
    return fmt::format("{} has a mean KL of {:.2e}", plan.name, quality.kl_mean);
  const int64_t length = quality.window;
  const std::vector<LayerIndex> untested = layers_where(plan, [&](const LayerPlan& layer) {
    return std::ranges::any_of(kSides, [&](Side side) {
      const Codec codec = layer.codecs_in_use()[side];
      const auto quantizes_within = [&](int64_t tokens) {
        return tokens_read_quantized(keep_of(codec, plan.keep), layer.shape.attention,
                                     {0, tokens}) > 0;
      };
      return codec.is_lossy() && !quantizes_within(length) &&
             (quality.quantized_values == 0 || quantizes_within(context));
    });
  });
  if (untested.empty()) return std::nullopt;
  return fmt::format(
      "{} was not tested, because {} tokens are too few for its codecs to run in {}; use more "
      "tokens",
      plan.name, length, layer_list(untested));
}

}  // namespace kvlens
