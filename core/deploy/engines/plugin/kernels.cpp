#include "core/deploy/engines/plugin/kernels.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/runtime/backend/cache_view.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/folded_trellis.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens::plugin {
namespace kernels {
namespace {

constexpr int kLargestHead = 256;
constexpr int kLargestWideHead = 128;
constexpr int kPlainHeadUnit = 8;
constexpr int kLongestRopeBlock = 1024;

/// Static scales are folded into the queries and the outputs, and so count as no scale.
struct Layout {
  Code code = Code::none;
  int bits = 0;  ///< 0 for any
  ScaleRule rule = ScaleRule::none;
};

struct Kernel {
  Layout key;
  Layout value = key;
  bool is_wide = false;
};

constexpr Layout kFp8{Code::fp8_e4m3, 8};
constexpr Layout kShortTrellis{Code::short_trellis};
constexpr Layout kTrellis{Code::trellis};
constexpr Layout min_max(int bits) { return {Code::integer, bits, ScaleRule::min_max}; }
constexpr Layout lloyd(int bits) { return {Code::lloyd_max, bits, ScaleRule::norm}; }

constexpr auto kKernels = std::to_array<Kernel>({{{}, {}, true},
                                                 {kFp8, kFp8, true},
                                                 {kShortTrellis, kShortTrellis, true},
                                                 {kTrellis, kTrellis, true},
                                                 {{Code::fp8_e4m3, 8, ScaleRule::abs_max}},
                                                 {{Code::integer, 8}},
                                                 {{Code::integer, 8, ScaleRule::abs_max}},
                                                 {kFp8, min_max(4)},
                                                 {lloyd(8), min_max(4)},
                                                 {lloyd(4), min_max(4)},
                                                 {lloyd(3), min_max(4)},
                                                 {lloyd(3), min_max(3)},
                                                 {{Code::integer, 8, ScaleRule::ggml_abs_max}},
                                                 {{Code::integer, 4, ScaleRule::ggml_signed_max}},
                                                 {{Code::fp4_e2m1, 4, ScaleRule::nvfp4}}});

Features supported_by(const Layout& layout, Side side) {
  Features features{Features::transforms<Balance, Basis, Rotate>(), Rotation::hadamard,
                    Rotation::ggml, Rotation::vllm};
  if (is_trellis(layout.code)) {
    features |= {Features::transforms<BlockRope, Centre>(), FoldedTrellis::quantizer_features()};
    return side == Side::key ? Features{features, Rotation::dense} : features;
  }
  features |= {layout.code, layout.rule, QuantizerFeature::channel_groups};
  if (layout.rule == ScaleRule::none)
    features |= {ScaleRule::calibrated, ScaleRule::fastdeploy_calibrated};
  if (layout.rule == ScaleRule::norm) features |= QuantizerFeature::norm_correction;
  if (layout.rule == ScaleRule::nvfp4)
    features |= {ScaleRule::nvfp4_unit, QuantizerFeature::four_over_six};
  return features;
}

bool reads(const Layout& layout, const Codec& codec, int dim, Side side) {
  if (codec.code != layout.code) return false;
  if (!codec.is_lossy()) return true;
  if (!supported_by(layout, side).includes(features_of(codec))) return false;
  if (is_trellis(codec.code)) {
    const int block = codec.transforms.get<BlockRope>().tokens;
    return block % kPageUnit == 0 && block <= kLongestRopeBlock;
  }
  const Part part = staged_layout(codec, {.dim = dim, .side = side}).parts[0];
  return part.bits == layout.bits && part.bias == 0 &&
         (storage_of(layout.rule).group > 0 || part.groups <= 1);
}

/// At some head size; null if there is none.
const Kernel* kernel_for(const BySide<Codec>& codecs, BySide<int> dim) {
  const auto* found = std::ranges::find_if(kKernels, [&](const Kernel& kernel) {
    return reads(kernel.key, codecs.key, dim.key, Side::key) &&
           reads(kernel.value, codecs.value, dim.value, Side::value);
  });
  return found != kKernels.end() ? found : nullptr;
}

}  // namespace
}  // namespace kernels

std::string why_not_fused(const BySide<Codec>& codecs, BySide<int> dim) {
  using namespace kernels;
  if (dim.key != dim.value) return "its keys and values differ in size";
  const std::string pair =
      codecs == BySide<Codec>()
          ? "an unquantized cache"
          : fmt::format("keys {} with values {}", label_of(codecs.key), label_of(codecs.value));
  if (kernel_for(codecs, dim) == nullptr) return "no fused CUDA kernel reads " + pair;
  const int size = dim.key;
  const int unit = is_trellis(codecs.key.code) ? kGradedGroup
                   : codecs.key.is_lossy()     ? 0
                                               : kPlainHeadUnit;
  if (unit > 0 ? size % unit == 0 && size <= kLargestHead
               : size == 64 || size == 128 || size == kLargestHead)
    return {};
  return fmt::format(
      "its head size is {}, but the kernel for {} needs {}", size, pair,
      unit > 0 ? fmt::format("a multiple of {} up to {}", unit, kLargestHead) : "64, 128 or 256");
}

bool has_wide_kernel(const BySide<Codec>& codecs, BySide<int> dim) {
  using namespace kernels;
  const Kernel* kernel = kernel_for(codecs, dim);
  return kernel != nullptr && kernel->is_wide && std::max(dim.key, dim.value) <= kLargestWideHead;
}

}  // namespace kvlens::plugin
