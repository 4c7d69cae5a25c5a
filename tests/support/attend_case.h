#pragma once

#include <functional>

#include "core/model/capture/capture.h"
#include "core/runtime/backend/paged_cache.h"

namespace kvlens::test {

/// One built-in preset for each kernel that reads a packed cache.
inline constexpr std::array kFusedPresets{"none",
                                          "fp8",
                                          "fp8_head",
                                          "fp8_per_token_head",
                                          "int8_channel",
                                          "int8_per_token_head",
                                          "turboquant_k8v4",
                                          "turboquant_k8v4_spec_nc",
                                          "turboquant_4bit_nc",
                                          "turboquant_k3v4_nc",
                                          "turboquant_3bit_nc",
                                          "q8_0",
                                          "q4_0",
                                          "lens4",
                                          "lens3",
                                          "lens2"};

struct CodecPair : BySide<Codec> {
  /// Those of a built-in preset.
  CodecPair(const char* preset);

  bool has_rope = true;
};

/// A paged cache and its attention. Slots that no sequence uses hold NaN.
struct AttendCase {
  /// Gaussian numbers with a mean for each channel, and a short first token as sinks have.
  AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
             std::vector<int64_t> lengths, int page_tokens = kPageUnit);
  /// A sequence for each of a captured layer's last queries.
  AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
             const CapturedLayer& layer);

  /// Gives each number from a Gaussian one and its side, head, token and channel.
  using Source = std::function<float(Side, float, int64_t, int64_t, int64_t)>;
  void fill(const Source& source);

  /// The worst query's distance from float64 attention over the decoded cache, over its length.
  double compare();
  double run_and_compare();
  Tensor copy_of_outputs();

  Backend& backend;
  LayerShape shape;
  std::vector<int64_t> lengths;
  Tensor queries;
  Tensor outputs;
  std::optional<PagedCache> cache;
  std::optional<PagedAttention> attention;

 private:
  void start(FittedCodecs codecs, int page_tokens);

  bool groups_tokens_ = false;
};

}  // namespace kvlens::test
