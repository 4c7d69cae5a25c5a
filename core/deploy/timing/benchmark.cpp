#include "core/deploy/timing/benchmark.h"

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr double kSecondsPerRow = 0.5;

Timing time_sweep(const Stopwatch& stopwatch, const FittedCodecs& codecs,
                  const BenchmarkShape& shape) {
  const int heads = shape.layer.kv_heads;
  BySide<Tensor> blocks;
  BySide<std::vector<TensorView>> layers;
  for (const Side side : kSides) {
    if (!codecs[side]) continue;
    blocks[side] = synthetic_tensor(
        stopwatch.backend, {int64_t{shape.layers} * heads, shape.tokens, shape.layer.dim[side]});
    for (int64_t layer = 0; layer < shape.layers; ++layer)
      layers[side].emplace_back(blocks[side].head(layer * heads)).extent.heads = heads;
  }
  const auto bytes = static_cast<int64_t>(blocks.key.bytes() + blocks.value.bytes());
  return stopwatch.time(bytes, Traffic::reads, [&] {
    for (const Side side : kSides) {
      if (codecs[side]) stopwatch.backend.sweep(*codecs[side], layers[side], {0, shape.tokens});
    }
  });
}

void check_room(const Backend& backend, const BenchmarkShape& shape) {
  const LayerShape& layer = shape.layer;
  int64_t bytes = shape.tokens * shape.layers * layer.kv_heads * (layer.dim.key + layer.dim.value) *
                  size_of(DType::bfloat16);
  for (const Workload workload : shape.attended())
    bytes = std::max(bytes, SyntheticLayer::bytes_for(layer, workload));
  if (const int64_t room = backend.memory_at_hand(); bytes > room) {
    throw InputError("this benchmark needs {}, but {} has only {} available; use fewer --tokens",
                     byte_size(bytes), backend.device_name(), byte_size(room));
  }
}

}  // namespace

void BenchmarkShape::follow(const ModelShape& model) {
  layers = static_cast<int>(model.layers.size());
  layer = *std::ranges::max_element(model.layers, {}, [](const LayerShape& each) {
    return std::pair(each.attention.window == 0, each.index);
  });
}

std::vector<Workload> BenchmarkShape::attended() const {
  if (layer.mla) return {};  // there is no kernel for it
  if (batch) return {{*batch, tokens}};
  return {{1, tokens}, {32, ceil_div<int64_t>(tokens, 4)}, {1, 4 * tokens}};
}

Benchmark run_benchmark(Backend& backend, std::span<const Preset> presets,
                        const BenchmarkShape& shape, const Progress& progress) {
  check_room(backend, shape);
  const Stopwatch stopwatch{backend, kSecondsPerRow, progress.stop};
  progress.step("Timing a memory copy");
  Benchmark benchmark{stopwatch.time_copy(), {}};
  int64_t done = 0;
  for (const Preset& preset : presets) {
    progress.step("Timing", done++, std::ssize(presets));
    const auto add = [&](std::string_view op, Workload workload, Timing timing) -> BenchmarkRow& {
      return benchmark.rows.emplace_back(BenchmarkRow{op, preset.name, workload, timing});
    };
    const FittedCodecs codecs = synthetic_codecs(preset.codecs, shape.layer);
    if (const Workload one{1, shape.tokens}; codecs.key || codecs.value) {
      add("sweep", one, time_sweep(stopwatch, codecs, shape));
      SyntheticLayer layer(stopwatch, shape.layer, codecs, one);
      add(name_of(Operation::encode), one, layer.encode());
      add(name_of(Operation::decode), one, layer.decode());
    }
    for (const Workload workload : shape.attended()) {
      SyntheticLayer layer(stopwatch, shape.layer, codecs, workload);
      BenchmarkRow& row = add(name_of(Operation::attend), workload, layer.attend());
      row.fused = layer.is_fused();
    }
  }
  return benchmark;
}

}  // namespace kvlens
