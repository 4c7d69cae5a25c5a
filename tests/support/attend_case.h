#pragma once

#include <functional>

#include "core/model/capture/capture.h"
#include "core/runtime/backend/paged_cache.h"

namespace kvlens::test {

/// At least one built-in preset for each CUDA kernel that reads a packed cache.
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
                                          "nvfp4",
                                          "lens4",
                                          "lens3",
                                          "lens2",
                                          "lens3_graded"};

struct CodecPair : BySide<Codec> {
  /// Those of a built-in preset.
  CodecPair(const char* preset);
  CodecPair(const Codec& key, const Codec& value) : BySide<Codec>{key, value} {}

  std::optional<Rope> rope;  ///< by default, over the whole head
};

struct AttendOptions : CacheOptions {
  std::vector<int> new_tokens{};   ///< of each sequence; by default one
  int padding = 0;                 ///< rows
  std::optional<DType> queries{};  ///< by default the cache's type
};

/// A paged cache and its attention. Slots that no query should read hold NaN.
struct AttendCase {
  /// Gaussian numbers with a mean for each channel, and a short first token as sinks have. Graded
  /// codecs get widely differing widths.
  AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
             std::vector<int64_t> lengths, AttendOptions options = {});
  /// A sequence for each of a captured layer's last queries.
  AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
             const CapturedLayer& layer, AttendOptions options = {});

  /// Gives each number from a Gaussian one and its side, head, token and channel.
  using Source = std::function<float(Side, float, int64_t, int64_t, int64_t)>;
  void fill(const Source& source);
  /// Sets both pools to NaN.
  void wipe();
  /// Moves on to another step, and gives its new tokens as `append` takes them.
  BySide<Tensor> schedule(std::vector<int64_t> new_lengths, std::vector<int> new_tokens);

  /// The worst query's distance from float64 attention over the decoded cache, over its length.
  double compare();
  double run_and_compare();
  Tensor copy_of_outputs();

  Backend& backend;
  LayerShape shape;
  std::vector<int64_t> lengths;
  AttendOptions options;
  std::vector<float> sinks;
  Tensor queries;
  Tensor outputs;
  BySide<Tensor> plain;  ///< on the host, by slot
  std::optional<PagedCache> cache;
  std::optional<PagedAttention> attention;

 private:
  int64_t rows() const;
  void start(FittedCodecs codecs);
  bool is_exact(int64_t token, int64_t position) const;
  std::vector<double> reference(const TensorView& host_queries, const BySide<Tensor>& decoded,
                                int head, int row, int sequence, int64_t position) const;

  Tensor device_sinks_;
};

}  // namespace kvlens::test
