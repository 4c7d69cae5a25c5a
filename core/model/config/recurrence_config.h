#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/model/config/text_config.h"

namespace kvlens {

/// The sizes of a hybrid's recurrent layers, which are all alike. Mamba-2's are given in the terms
/// of linear attention: C is the query, B the key, x the value, and a group is a key head.
struct RecurrenceConfig {
  RecurrenceKind kind = RecurrenceKind::none;
  int64_t hidden = 0;
  int64_t key_heads = 0;
  int64_t value_heads = 0;  ///< a multiple of `key_heads`
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t convolution_taps = 0;
  /// Value head h reads key head h % key_heads, as llama.cpp's converter orders them. Otherwise
  /// neighbours share a key head.
  bool has_tiled_heads = false;
  bool has_projection_bias = false;
  bool has_convolution_bias = false;
  double epsilon = 0;
  int state_number_bytes = 0;         ///< as servers keep the state
  std::optional<Json> unsupported{};  ///< a setting with which it can be sized, but not run

  bool is_mamba() const { return kind == RecurrenceKind::mamba2; }
  int64_t key_width() const { return key_heads * key_dim; }
  int64_t value_width() const { return value_heads * value_dim; }
  /// Queries, keys and values all pass through the convolution.
  int64_t convolution_width() const { return 2 * key_width() + value_width(); }
  // How many numbers one sequence carries from token to token in one layer.
  int64_t convolution_values() const { return convolution_width() * (convolution_taps - 1); }
  int64_t state_values() const { return value_width() * key_dim; }

  /// "Gated DeltaNet" or "Mamba-2"
  std::string_view name() const;
  /// What a server keeps for one sequence in one layer: the convolution's inputs and the state.
  int64_t state_bytes() const;
  /// Each projection's name within the mixer, and its number of weights.
  std::vector<std::pair<std::string, int64_t>> matrices() const;
};

/// Of kind `none`, and empty, if the family has no recurrence.
RecurrenceConfig read_recurrence_config(const TextConfig& config);

}  // namespace kvlens
