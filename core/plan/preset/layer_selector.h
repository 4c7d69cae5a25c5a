#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/model_shape.h"
#include "core/base/regex.h"

namespace kvlens {

/// One entry of an ignore list or an override: `3`, `-1`, `10-12`, `re:PATTERN`, `sliding_window`.
class LayerSelector {
 public:
  /// Throws `InputError` if `text` is none of those.
  explicit LayerSelector(std::string_view text);

  const std::string& text() const { return text_; }
  bool is_pattern() const { return pattern_.has_value(); }

  /// The indices of the layers that it names, ascending.
  std::vector<LayerIndex> matches(const ModelShape& shape) const;

  /// Those that it would name if they had a cache of their own, ascending.
  std::vector<LayerIndex> uncached_matches(const ModelShape& shape) const;

  /// For a pattern that spells out some layers but matches others too, as `layers.1.*` takes
  /// 10 to 19: the pattern for just those that it spells out.
  std::optional<LayerSelector> narrowed(const ModelShape& shape) const;

  bool operator==(const LayerSelector& other) const { return text_ == other.text_; }

 private:
  bool selects(const LayerShape& layer, int layer_count) const;

  std::string text_;
  std::optional<Regex> pattern_;
  std::optional<std::pair<int64_t, int64_t>> range_;  // both ends included; negative from the end
};

using LayerList = std::vector<LayerSelector>;

/// Each entry is tried on each layer, so this throws `InputError` once there are too many.
class SelectorCount {
 public:
  void add(const LayerSelector& selector);

 private:
  int entries_ = 0;
  int patterns_ = 0;
};

/// Entries separated by commas. A comma within a pattern's brackets belongs to the pattern.
LayerList parse_layer_list(std::string_view text);
std::string to_text(const LayerList& list);

/// The shortest list of indices and ranges for these layers.
LayerList layer_list_of(std::span<const LayerIndex> ascending);

/// The layers that any entry names, ascending.
std::vector<LayerIndex> matches(const LayerList& list, const ModelShape& shape);

}  // namespace kvlens
