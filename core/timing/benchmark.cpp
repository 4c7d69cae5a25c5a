#include "core/timing/benchmark.h"

#include "core/base/error.h"
#include "core/calibration/fitting.h"

namespace kvlens {
namespace {

constexpr double kSecondsPerRow = 0.5;
constexpr int64_t kFittedTokens = 256;

/// All layers of one side, in one block. Each repeats one random layer, at its own address.
struct SyntheticSide {
  SyntheticSide(Backend& backend, BenchmarkShape shape, uint64_t seed)
      : block(backend.allocate(DType::bfloat16,
                               {int64_t{shape.layers} * shape.kv_heads, shape.tokens, shape.dim})) {
    const Tensor random = backend.to_device(
        random_normal(DType::bfloat16, {shape.kv_heads, shape.tokens, shape.dim}, seed));
    for (int64_t layer = 0; layer < shape.layers; ++layer) {
      layers.push_back(block.head(layer * shape.kv_heads));
      layers.back().extent.heads = shape.kv_heads;
      backend.copy(random, layers.back());
    }
  }

  Tensor first_layer() const { return {layers.front(), block.storage}; }

  Tensor block;
  std::vector<TensorView> layers;
};

Timing time_sweep(Backend& backend, const FittedCodecs& codecs,
                  const BySide<SyntheticSide>& cache) {
  std::vector<std::pair<FittedCodec, const SyntheticSide*>> sides;
  int64_t bytes = 0;
  for (const Side side : kSides) {
    const std::optional<FittedCodec>& codec = codecs[side];
    if (!codec) continue;
    sides.emplace_back(*codec, &cache[side]);
    bytes += static_cast<int64_t>(cache[side].block.bytes());
  }
  return time_repeatedly(backend, bytes, kSecondsPerRow, [&] {
    for (const auto& [codec, side] : sides) {
      backend.sweep(codec, side->layers, {0, side->block.extent.tokens});
    }
  });
}

Timing time_copy(Backend& backend, const Tensor& from) {
  const Tensor to = backend.allocate(from.dtype, from.extent);
  return time_repeatedly(backend, 2 * static_cast<int64_t>(from.bytes()), kSecondsPerRow,
                         [&] { backend.copy(from, to); });
}

}  // namespace

Benchmark run_benchmark(Backend& backend, std::span<const Preset> presets, BenchmarkShape shape,
                        const Progress& progress) {
  for (const Preset& preset : presets) {
    if (preset.codecs == BySide<Codec>())
      throw InputError("{}: it has no codec to time", preset.name);
  }
  progress.step("Making synthetic data");
  const BySide<SyntheticSide> cache{{backend, shape, 1}, {backend, shape, 2}};
  Benchmark benchmark{time_copy(backend, cache.key.block), {}};
  int64_t done = 0;
  for (const Preset& preset : presets) {
    progress.step("Timing", done++, std::ssize(presets));
    FittedCodecs codecs;
    for (const Side side : kSides) {
      if (preset.codecs[side].is_lossy())
        codecs[side] = fitted_on(
            preset.codecs[side],
            random_normal(DType::bfloat16, {shape.kv_heads, kFittedTokens, shape.dim}, 3), side);
    }
    const CodecTiming layer = time_codecs(
        backend, codecs, {cache.key.first_layer(), cache.value.first_layer()}, kSecondsPerRow);
    benchmark.rows.push_back({"sweep", preset.name, time_sweep(backend, codecs, cache)});
    benchmark.rows.push_back({"encode", preset.name, layer.encode});
    benchmark.rows.push_back({"decode", preset.name, layer.decode});
  }
  return benchmark;
}

}  // namespace kvlens
