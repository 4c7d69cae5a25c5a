#include "core/workbench/display/layer_stack.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/workbench/display/format.h"

namespace kvlens {
namespace {

/// As much of the model's shape as tells its layers apart.
ModelShape shape_of(const Plan& plan) {
  ModelShape shape{.name = {},
                   .layer_count = plan.layer_count,
                   .layers = {},
                   .is_hybrid = plan.is_hybrid,
                   .recurrent_layers = plan.recurrent_layers,
                   .recurrence = plan.recurrence};
  for (const LayerPlan& layer : plan.layers) shape.layers.push_back(layer.shape);
  shape.uncached_layers =
      plan.layer_count - plan.missing_layers - static_cast<int>(plan.layers.size());
  if (plan.state_bytes > 0) shape.non_cache = NonCacheMemory{.state_bytes = plan.state_bytes};
  return shape;
}

void describe_sparse(const SparseCache& sparse, StackLayer& layer,
                     std::vector<std::string>& sentences) {
  std::vector<std::string> parts;
  if (sparse.compress_ratio > 0) {
    parts.push_back(fmt::format("{}:1", sparse.compress_ratio));
    sentences.push_back(fmt::format("It also keeps one compressed entry for every {} tokens.",
                                    sparse.compress_ratio));
  }
  if (sparse.top_k > 0) {
    parts.push_back("top " + length_text(sparse.top_k));
    sentences.push_back(fmt::format("Each query chooses {} entries to attend to.", sparse.top_k));
  }
  if (sparse.indexer_dim > 0) {
    sentences.push_back(fmt::format("Its indexer also caches a key of size {} for each entry.",
                                    sparse.indexer_dim));
  }
  const bool chooses = sparse.top_k > 0 || sparse.compress_ratio == 0;
  layer.kind = chooses ? "Sparse attention" : "Compressed attention";
  layer.colour = Colour::layer(chooses ? Colour::Layer::sparse : Colour::Layer::chunked);
  parts.insert(parts.begin(), chooses ? "Sparse" : "Compressed");
  layer.title = joined(parts);
}

void describe_attention(const LayerShape& shape, StackLayer& layer) {
  const int64_t window = shape.attention.window;
  std::vector<std::string> sentences;
  if (window == 0) {
    layer.kind = layer.title = "Full attention";
    layer.colour = Colour::text().faded(0.85);
  } else if (shape.attention.is_chunked) {
    layer.kind = "Chunked attention";
    layer.title = "Chunks of " + length_text(window);
    layer.colour = Colour::layer(Colour::Layer::chunked);
    sentences.push_back(fmt::format("A query sees only its own chunk of {} tokens.", window));
  } else {
    layer.kind = "Sliding window";
    layer.title = "Window of " + length_text(window);
    layer.colour = Colour::layer(Colour::Layer::sliding);
    sentences.push_back(fmt::format("A query sees the last {} tokens.", window));
  }
  if (shape.sparse) describe_sparse(*shape.sparse, layer, sentences);
  if (!shape.readers.empty()) {
    const std::string readers = layer_list(reader_indices(shape));
    sentences.push_back(fmt::format("This cache is also read by {}.", readers));
  }
  layer.details = joined(sentences, "\n");
}

void describe_uncached(const ModelShape& shape, StackLayer& layer) {
  if (layer.is_reader()) {
    const LayerShape& owner = shape.layers[layer.slot];
    layer.reader = Selection{.reader = layer.index}.reader_in(owner);
    layer.kind = "Reads an earlier cache";
    layer.title = fmt::format("Reads layer {}'s cache", owner.index);
    layer.colour = Colour::layer(Colour::Layer::sharing);
    layer.details =
        fmt::format("It has no KV cache of its own. Layer {}'s codecs apply.", owner.index);
    return;
  }
  layer.kind = layer.mixer == Mixer::none ? "MLP only" : "No KV cache";
  layer.colour = Colour::reference().faded(0.45);
  layer.details = "It has no KV cache.";
  if (layer.mixer == Mixer::recurrence) {
    layer.kind = shape.recurrence.empty() ? "Recurrent" : shape.recurrence;
    layer.colour = Colour::layer(Colour::Layer::recurrent);
    if (shape.non_cache)
      layer.state_bytes = shape.non_cache->state_bytes / std::ssize(shape.recurrent_layers);
    layer.details += fmt::format(
        "\nIts state{} does not grow with the context, and is not quantized.",
        layer.state_bytes > 0 ? ", " + byte_size(layer.state_bytes) + " per sequence," : "");
  }
  layer.title = layer.kind;
}

std::vector<std::vector<StackLayer>> grouped_by_kind(std::span<const StackLayer> layers) {
  std::vector<std::vector<StackLayer>> groups;
  for (const StackLayer& layer : layers) {
    const auto group =
        std::ranges::find(groups, layer.kind, [](const auto& known) { return known.front().kind; });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(layer);
  }
  return groups;
}

StackLayer merged_run(std::span<const StackLayer> run) {
  auto groups = grouped_by_kind(run);
  std::ranges::sort(groups, {}, [](const auto& group) { return group.front().mixer; });
  StackLayer whole = run.front();
  whole.colour = groups.front().front().colour;
  whole.count = static_cast<int>(run.size());
  whole.state_bytes = 0;
  std::vector<std::string> titles;
  std::vector<std::string> lines;
  for (const std::vector<StackLayer>& group : groups) {
    const StackLayer& one = group.front();
    titles.push_back(run.size() > 1 ? fmt::format("{} × {}", group.size(), one.kind) : one.kind);
    lines.push_back(fmt::format(
        "{}: {}{}", sentence_case(layer_list(indices_of(group))), one.kind,
        one.state_bytes > 0 ? ", with a state of " + byte_size(one.state_bytes) + " each" : ""));
    whole.state_bytes += one.state_bytes * std::ssize(group);
  }
  lines.emplace_back("There is no KV cache to quantize.");
  if (whole.state_bytes > 0)
    lines.emplace_back("Each sequence has its own state, which does not grow with the context.");
  whole.title = joined(titles);
  whole.details = joined(lines, "\n");
  return whole;
}

}  // namespace

std::string StackLayer::label() const {
  return count == 1 ? fmt::format("{}", index)
                    : fmt::format("{}-{}", index, to_int(index) + count - 1);
}

Selection StackLayer::chosen(const Selection& from) const {
  return from.with(slot, is_reader() ? std::optional(index) : std::nullopt);
}

const LayerErrors& StackLayer::errors_in(const LayerErrors& of_cache) const {
  static const LayerErrors none;
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a view into the caller's analysis
  if (has_cache()) return of_cache;
  return is_reader() && !of_cache.by_reader.empty() ? of_cache.by_reader[reader] : none;
}

LayerStack::LayerStack(const Plan& plan) : LayerStack(shape_of(plan)) {}

LayerStack::LayerStack(const ModelShape& shape) {
  std::vector<double> cached;
  for (const LayerShape& layer : shape.layers) cached.push_back(to_int(layer.index));
  if (cached.empty()) return;
  for (const LayerIndex index : shape.layer_indices()) {
    StackLayer layer{.index = index, .mixer = shape.mixer_of(index)};
    if (layer.mixer == Mixer::unknown && shape.missing_layers() > 0) continue;
    const std::optional<CacheSlot> read = shape.slot_read_by(index);
    layer.slot = read ? *read : static_cast<CacheSlot>(nearest_index(cached, to_int(index)));
    if (layer.has_cache()) {
      describe_attention(shape.layers[layer.slot], layer);
    } else {
      describe_uncached(shape, layer);
    }
    layers.push_back(std::move(layer));
  }
}

bool LayerStack::is_uniform() const {
  const auto all_are = [&](std::string_view kind) {
    return std::ranges::count(layers, kind, &StackLayer::kind) == std::ssize(layers);
  };
  return all_are("Full attention") || all_are("Sliding window");
}

std::vector<StackLayer> LayerStack::rows() const {
  std::vector<StackLayer> all;
  for (auto first = layers.begin(); first != layers.end();) {
    if (first->attends()) {
      all.push_back(*first++);
      continue;
    }
    auto end = first + 1;
    while (end != layers.end() && !end->attends() &&
           to_int(end->index) - to_int(first->index) == end - first)
      ++end;
    all.push_back(merged_run({first, end}));
    first = end;
  }
  return all;
}

std::vector<std::vector<StackLayer>> LayerStack::by_kind() const { return grouped_by_kind(layers); }

const StackLayer& LayerStack::nearest(double index) const {
  return *std::ranges::min_element(
      layers, {}, [=](const StackLayer& layer) { return std::abs(to_int(layer.index) - index); });
}

Ribbon LayerStack::ribbon(const std::function<AxisRange(const StackLayer&)>& place) const {
  Ribbon marks;
  if (is_uniform()) return marks;
  for (const std::vector<StackLayer>& group : by_kind()) {
    ShadedRanges& kind = marks.emplace_back(ShadedRanges{group[0].kind, group[0].colour});
    std::ranges::transform(group, std::back_inserter(kind.ranges), place);
  }
  return marks;
}

std::vector<LayerIndex> indices_of(std::span<const StackLayer> layers) {
  std::vector<LayerIndex> indices(layers.size());
  std::ranges::transform(layers, indices.begin(), &StackLayer::index);
  return indices;
}

std::vector<LayerIndex> reader_indices(const LayerShape& layer) {
  std::vector<LayerIndex> indices(layer.readers.size());
  std::ranges::transform(layer.readers, indices.begin(), &CacheReader::index);
  return indices;
}

}  // namespace kvlens
