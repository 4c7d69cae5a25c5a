#pragma once

// What several tables share.

#include "core/workbench/display/table.h"

namespace kvlens {

/// What the presets are called, in order. Where a label is missing, the plan's own name is used.
using Labels = std::span<const std::string>;

/// The preset's label, in its colour.
inline Cell preset_cell(Labels labels, size_t preset, const std::string& name = {}) {
  return {preset < labels.size() ? labels[preset] : name, {}, static_cast<int>(preset)};
}

inline Column preset_column() { return Column::of_text("Preset"); }

inline Column bits_column() {
  return {
      "Bits per value",
      "The mean size of a cached value, counting scales, unquantized tokens and ignored layers"};
}
inline Cell bits_cell(std::optional<double> bits) { return fixed_cell(bits, 2); }

inline Column cache_column() {
  return Column::in("bytes", "KV cache", "The size of one sequence's cache");
}

inline Column mean_kl_column() {
  return {"Mean KL", "KL divergence from the unquantized model's next-token distribution, in nats"};
}
inline Column median_kl_column() { return {"Median KL", "The KL that half of the tokens exceed"}; }
inline Column p999_kl_column() { return {"p99.9 KL", "The KL that 0.1% of the tokens exceed"}; }

inline Column kl_interval_column() {
  return {"95% interval",
          "The confidence interval of the mean KL, bootstrapped over documents, or over blocks of "
          "a single text",
          Column::Kind::compound};
}

inline Column kl_length_column() {
  return {"Measured at length",
          "The longest sequence that the KL was measured on, and the deployment's context. KL is "
          "often higher at greater lengths",
          Column::Kind::compound};
}
/// "2,048 of 8,192"
inline Cell kl_length_cell(int64_t window, int64_t context) {
  if (window == 0) return {};
  return {count_text(window) + (window < context ? " of " + count_text(context) : ""), window};
}

/// "Tuning of SmolLM2", or the title alone if the model is not named.
inline std::string title_for(const std::string& title, const std::string& model) {
  return model.empty() ? title : title + " of " + model;
}

}  // namespace kvlens
