#include <algorithm>
#include <numeric>

#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {
namespace {

constexpr int kMaxSplitPercent = 75;

bool can_split(const Transforms& transforms, QuantizerKind quantizer) {
  const Rotation rotation = transforms.get<Rotate>().kind;
  return scales_by_length(quantizer.scale) &&
         quantizer.bits < widths_of(quantizer.code, quantizer.scale).most &&
         rotation != Rotation::ggml && rotation != Rotation::vllm;
}

const char* check_permutations(const std::vector<float>& orders, int dim) {
  std::vector<float> channels(dim);
  std::iota(channels.begin(), channels.end(), 0.0F);
  std::vector<float> sorted = orders;
  for (auto head = sorted.begin(); head != sorted.end(); head += dim) {
    std::sort(head, head + dim);
    if (!std::equal(channels.begin(), channels.end(), head))
      return "does not list each channel exactly once";
  }
  return nullptr;
}

}  // namespace

std::vector<TransformOption> Split::options() {
  return {{{"split", "The percentage of channels, largest first, that get one more bit",
            "scale 'norm', 'best_fit' or 'unbiased', room for one more bit, and a rotation other "
            "than 'ggml' or 'vllm'",
            0, kMaxSplitPercent},
           TransformOption::Field::of(&Split::percent),
           can_split}};
}

std::vector<TransformArray> Split::arrays() {
  return {{"channel_order", &Arrays::channel_order, one_per_channel, check_permutations}};
}

void Split::fit(FitData& data, TransformFits& fit) const {
  const Site& site = data.site();
  const Moments moments = data.inputs();
  std::vector<int> order(site.dim);
  for (int head = 0; head < site.heads; ++head) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](int c) { return moments.energy(head * site.dim + c, false); });
    fit.channel_order.insert(fit.channel_order.end(), order.begin(), order.end());
  }
}

Split::Tables Split::tables(TableBuilder& builder) const {
  return {builder.add(builder.fit.channel_order)};
}

}  // namespace kvlens
