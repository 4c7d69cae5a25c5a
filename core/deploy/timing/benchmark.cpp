#include "core/deploy/timing/benchmark.h"

#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr double kSecondsPerRow = 0.5;
constexpr int kUsualBatch = 32;

/// Some KV heads that have the same codecs, in `layers` layers.
struct TimedPart {
  LayerPlan plan;
  int layers;
};

bool has_own_layers(const Preset& preset) { return preset.tuned_for || !preset.overrides.empty(); }

std::vector<TimedPart> parts_of(const Preset& preset, const BenchmarkShape& shape) {
  if (!has_own_layers(preset)) return {{{shape.layer, preset.codecs}, shape.layers()}};
  std::vector<TimedPart> parts;
  for (const LayerPlan& layer : resolve(preset, shape.model).layers) {
    if (!layer.is_coded()) {
      parts.push_back({{layer.shape, {}}, 1});
      continue;
    }
    for (const HeadGroup& group : layer.head_groups()) parts.push_back({group.alone(), 1});
  }
  return parts;
}

Timing time_sweep(const Stopwatch& stopwatch, const FittedCodecs& codecs, const TimedPart& part,
                  int64_t tokens) {
  const int heads = part.plan.shape.kv_heads;
  BySide<Tensor> blocks;
  BySide<std::vector<TensorView>> layers;
  for (const Side side : kSides) {
    if (!codecs[side]) continue;
    blocks[side] = synthetic_tensor(
        stopwatch.backend, {int64_t{part.layers} * heads, tokens, part.plan.shape.dim[side]});
    for (int64_t layer = 0; layer < part.layers; ++layer)
      layers[side].emplace_back(blocks[side].head(layer * heads)).extent.heads = heads;
  }
  const auto bytes = static_cast<int64_t>(blocks.key.bytes() + blocks.value.bytes());
  return stopwatch.time(bytes, Traffic::reads, [&] {
    for (const Side side : kSides) {
      if (codecs[side]) stopwatch.backend.sweep(*codecs[side], layers[side], {0, tokens});
    }
  });
}

/// The sums of a preset's parts, in the order in which they first come.
class RowSums {
 public:
  explicit RowSums(std::string preset) : preset_(std::move(preset)) {}

  void add(std::string_view op, Workload workload, const std::optional<Timing>& timing,
           std::optional<bool> fused = {}) {
    auto row = std::ranges::find_if(rows_, [&](const BenchmarkRow& each) {
      return each.op == op && each.workload == workload;
    });
    if (row == rows_.end()) row = rows_.insert(row, {op, preset_, workload, {}, fused});
    row->timing += timing.value_or(Timing{NAN, NAN, NAN});
    if (fused == false) row->fused = false;
  }

  /// Leaves out those that some part could not do.
  void move_to(std::vector<BenchmarkRow>& all) {
    std::erase_if(rows_, [](const BenchmarkRow& row) { return std::isnan(row.timing.median); });
    std::ranges::move(rows_, std::back_inserter(all));
  }

 private:
  std::string preset_;
  std::vector<BenchmarkRow> rows_;
};

void time_part(const Stopwatch& stopwatch, const TimedPart& part, Keep keep, bool is_coded,
               const BenchmarkShape& shape, RowSums& sums) {
  const FittedCodecs codecs = synthetic_codecs(part.plan);
  const auto add = [&](Workload workload, std::initializer_list<Operation> operations) {
    SyntheticLayer layer(stopwatch, part.plan.shape, codecs, keep, workload);
    for (const Operation operation : operations) {
      std::optional<Timing> timing = layer.time(operation);
      if (timing) timing = *timing * (static_cast<double>(part.layers) / shape.layers());
      sums.add(name_of(operation), workload, timing,
               runs_attention(operation) ? std::optional(layer.is_fused()) : std::nullopt);
    }
  };
  const Workload one{1, shape.tokens};
  if (is_coded) {
    sums.add("sweep", one,
             part.plan.is_coded() ? time_sweep(stopwatch, codecs, part, shape.tokens) : Timing());
    add(one, {Operation::encode, Operation::decode});
  }
  for (const Workload workload : shape.attended()) add(workload, {Operation::attend});
  add({shape.batch.value_or(kUsualBatch), 1}, {Operation::append});
  add(one, {Operation::prefill});
}

void check_room(const Backend& backend, const BenchmarkShape& shape) {
  const LayerShape& layer = shape.layer;
  int64_t bytes = shape.tokens * shape.layers() * layer.kv_heads *
                  (layer.dim.key + layer.dim.value) * size_of(DType::bfloat16);
  for (const Workload workload : shape.attended())
    bytes = std::max(bytes, SyntheticLayer::bytes_for(layer, workload));
  if (const int64_t room = backend.memory_at_hand(); bytes > room) {
    throw InputError("this benchmark needs {}, but {} has only {} available; use fewer --tokens",
                     byte_size(bytes), backend.device_name(), byte_size(room));
  }
}

}  // namespace

ModelShape usual_benchmark_model() {
  constexpr int kLayers = 32;
  ModelShape model{"Llama-3-8B", kLayers, kMaxTokens, {}};
  for (int i = 0; i < kLayers; ++i) {
    model.layers.push_back({LayerIndex{i},
                            fmt::format("model.layers.{}.self_attn", i),
                            32,
                            8,
                            {128, 128},
                            {0.088388348F}});
  }
  return model;
}

BenchmarkShape::BenchmarkShape(ModelShape of_model)
    : model(std::move(of_model)),
      layer(*std::ranges::max_element(model.layers, {}, [](const LayerShape& each) {
        return std::pair(each.attention.window == 0, each.index);
      })) {}

std::vector<Workload> BenchmarkShape::attended() const {
  if (batch) return {{*batch, tokens}};
  return {{1, tokens}, {kUsualBatch, ceil_div<int64_t>(tokens, 4)}, {1, 4 * tokens}};
}

Benchmark run_benchmark(Backend& backend, std::span<const Preset> presets,
                        const BenchmarkShape& shape, const Progress& progress) {
  check_room(backend, shape);
  progress.step("Timing a memory copy");
  Benchmark benchmark{Stopwatch{backend, kSecondsPerRow, progress.stop}.time_copy(), {}};
  int64_t done = 0;
  for (const Preset& preset : presets) {
    progress.step("Timing", done++, std::ssize(presets));
    const std::vector<TimedPart> parts = parts_of(preset, shape);
    const Stopwatch stopwatch{backend, kSecondsPerRow / static_cast<double>(parts.size()),
                              progress.stop};
    const bool is_coded =
        std::ranges::any_of(parts, [](const TimedPart& part) { return part.plan.is_coded(); });
    RowSums sums(preset.name);
    for (const TimedPart& part : parts)
      time_part(stopwatch, part, preset.keep, is_coded, shape, sums);
    sums.move_to(benchmark.rows);
    if (has_own_layers(preset)) benchmark.timed_by_layer.push_back(preset.name);
  }
  return benchmark;
}

}  // namespace kvlens
