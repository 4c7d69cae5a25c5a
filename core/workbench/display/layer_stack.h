#pragma once

// All of a model's layers as tables and plots show them, with those that have no cache.

#include "core/workbench/display/chart.h"
#include "core/workbench/study/selection.h"

namespace kvlens {

/// One layer or, in a table, a run of layers that do not attend.
struct StackLayer {
  LayerIndex index{};
  int count = 1;
  Mixer mixer = Mixer::attention;
  CacheSlot slot{};         ///< the cache that it attends over, or else the nearest one
  int reader = 0;           ///< as `Selection::reader_in` counts
  int64_t state_bytes = 0;  ///< of one sequence; 0 if it has no state, or its size is not known
  Colour colour{};
  std::string kind{};     ///< for a legend: "Chunked attention"
  std::string title{};    ///< for a cell: "Chunks of 8k", "Reads layer 22's cache"
  std::string details{};  ///< sentences for a tooltip, a line for each

  bool has_cache() const { return mixer == Mixer::attention; }
  bool is_reader() const { return mixer == Mixer::shared_attention; }
  bool attends() const { return has_cache() || is_reader(); }
  /// "7", or "4-6"
  std::string label() const;
  /// What choosing this layer does to a selection.
  Selection chosen(const Selection& from) const;
  /// Of its cache's errors: all for the owner, those of its own queries for a reader, else none.
  const LayerErrors& errors_in(const LayerErrors& of_cache) const;
};

struct LayerStack {
  explicit LayerStack(const ModelShape& shape);
  explicit LayerStack(const Plan& plan);

  /// Ascending. Those that a capture left out are not among them.
  std::vector<StackLayer> layers;

  /// Whether all layers have ordinary caches of one kind, so that there is nothing to point out.
  bool is_uniform() const;
  /// The same layers, with each run of those that do not attend as one.
  std::vector<StackLayer> rows() const;
  /// The layers of each kind, in the order in which the kinds first come.
  std::vector<std::vector<StackLayer>> by_kind() const;
  /// The layer nearest to an index, which may have a fraction.
  const StackLayer& nearest(double index) const;
  /// Marks each layer by its kind, at its `place` on the x axis. Empty if the stack `is_uniform`.
  Ribbon ribbon(const std::function<AxisRange(const StackLayer&)>& place) const;
};

std::vector<LayerIndex> indices_of(std::span<const StackLayer> layers);
std::vector<LayerIndex> reader_indices(const LayerShape& layer);

}  // namespace kvlens
