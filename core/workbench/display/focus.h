#pragma once

#include "core/workbench/display/format.h"
#include "core/workbench/study/selection.h"

namespace kvlens {

/// What tables and charts are about: the presets being compared, and a place in the active one.
struct Focus {
  Plan plan;  ///< the active one
  Selection selection{};
  std::vector<std::string> labels{};  ///< of all presets being compared
  int active = 0;
  std::string device{};  ///< that measured what is shown
  int64_t tokens = 0;
  std::vector<bool> unserved{};  ///< for each preset, whether its engine refuses it; may be empty

  bool is_unserved(size_t preset) const { return preset < unserved.size() && unserved[preset]; }
  const std::string& label() const { return labels[active]; }
  const LayerPlan& layer() const { return plan.layers[selection.slot]; }
  int kv_head() const { return layer().shape.kv_head_of(selection.head); }
  Codec codec() const { return layer().of_head(kv_head()).codecs[selection.side]; }
  // As the selected layer has them.
  std::string title(Side side) const { return side_title(side, layer().shape); }
  std::string title(Metric metric) const { return metric_title(metric, layer().shape); }

  /// The one whose queries are selected: the cache's owner, or one of its readers.
  LayerIndex attending_layer() const;
  /// "Layer 7, KV head 1, keys"
  std::string place() const;
  /// "Measured on 256 captured tokens, on NVIDIA H100."
  std::string provenance() const;
  /// Where the selected side's calibration comes from; empty if it needs none.
  std::string calibration_note(FitUse use) const;
  /// For a selected layer that the plan ignores; else empty.
  std::string ignored_note() const;
};

/// "Measured on 256 captured tokens, on NVIDIA H100."
std::string capture_provenance(int64_t tokens, const std::string& device);

}  // namespace kvlens
