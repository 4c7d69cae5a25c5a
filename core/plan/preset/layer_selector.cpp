#include "core/plan/preset/layer_selector.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr std::string_view kPatternPrefix = "re:";
constexpr std::string_view kSlidingWindow = "sliding_window";
constexpr size_t kLongestSelector = 4096;
constexpr int kMostSelectors = 16384;
constexpr int kMostPatterns = 256;

std::optional<std::pair<int64_t, int64_t>> parse_range(std::string_view text) {
  const size_t dash = text.find('-', 1);
  const auto first = parse_integer(trimmed(text.substr(0, dash)));
  const auto last =
      dash == std::string_view::npos ? first : parse_integer(trimmed(text.substr(dash + 1)));
  if (!first || !last) return std::nullopt;
  return std::pair(*first, *last);
}

/// The numbers that a pattern spells out; none if it also has a class that stands for digits.
std::set<int64_t> spelled_numbers(const std::string& pattern) {
  static const Regex digit_class(R"(\\d|\[[^\]]*\d|\d\.?\?|\(\?<?!)");
  static const Regex number(R"(\{[^}]*\}|[0-9]+)");
  std::set<int64_t> numbers;
  if (!digit_class.find_all(pattern).empty()) return numbers;
  for (const std::string_view found : number.find_all(pattern)) {
    if (const auto value = parse_integer(found)) numbers.insert(*value);
  }
  return numbers;
}

}  // namespace

LayerSelector::LayerSelector(std::string_view text) : text_(trimmed(text)) {
  if (text_.size() > kLongestSelector)
    throw InputError("this entry is longer than the limit of {} bytes", kLongestSelector);
  if (text_.starts_with(kPatternPrefix)) {
    // It would match every layer, and is what a pattern looks like before it is typed.
    if (text_ == kPatternPrefix) throw InputError("'re:' needs a pattern after it");
    try {
      // A trial finds a pattern that runs away now, while its line is still known.
      pattern_.emplace(text_.substr(kPatternPrefix.size()))
          .matches_start("model.layers.100.self_attn");
    } catch (const InputError& error) {
      throw InputError("'{}': {}", text_, error.what());
    }
    return;
  }
  if (lower_case(text_) == kSlidingWindow) {
    text_ = kSlidingWindow;
    return;
  }
  range_ = parse_range(text_);
  if (!range_) {
    throw InputError(
        "'{}' is not a layer selector; use a comma-separated list of entries like 3, -1, 10-12, "
        "re:PATTERN or sliding_window",
        text_);
  }
  const auto [first, last] = *range_;
  if ((first < 0) == (last < 0) && first > last) {
    throw InputError("the range '{}' runs backwards; write {}-{}", text_, last, first);
  }
}

bool LayerSelector::selects(const LayerShape& layer, int layer_count) const {
  if (pattern_) return pattern_->matches_start(layer.module_name);
  if (!range_) return layer.attention.window > 0 && !layer.attention.is_chunked;
  const auto from_start = [&](int64_t index) { return index < 0 ? index + layer_count : index; };
  return from_start(range_->first) <= to_int(layer.index) &&
         to_int(layer.index) <= from_start(range_->second);
}

std::vector<LayerIndex> LayerSelector::matches(const ModelShape& shape) const {
  std::vector<LayerIndex> indices;
  try {
    for (const LayerShape& layer : shape.layers) {
      if (selects(layer, shape.layer_count)) indices.push_back(layer.index);
    }
  } catch (const InputError& error) {
    throw InputError("'{}': {}", text_, error.what());
  }
  return indices;
}

std::vector<LayerIndex> LayerSelector::uncached_matches(const ModelShape& shape) const {
  if (shape.layers.empty()) return {};
  ModelShape others{.name = {}, .layer_count = shape.layer_count, .layers = {}};
  for (const LayerIndex index : shape.layer_indices()) {
    const Mixer mixer = shape.mixer_of(index);
    if (mixer == Mixer::attention || mixer == Mixer::unknown) continue;
    LayerShape& layer = others.layers.emplace_back();
    layer.index = index;
    const LayerShape& cached = shape.layers.front();
    layer.module_name = replace_all(cached.module_name, fmt::format(".{}.", cached.index),
                                    fmt::format(".{}.", index));
  }
  return matches(others);
}

std::optional<LayerSelector> LayerSelector::narrowed(const ModelShape& shape) const {
  if (!pattern_) return std::nullopt;
  const std::set<int64_t> spelled = spelled_numbers(text_);
  const std::vector<LayerIndex> matched = matches(shape);
  std::vector<std::string> meant;
  for (const LayerIndex index : matched) {
    if (spelled.contains(to_int(index))) meant.push_back(std::to_string(to_int(index)));
  }
  if (meant.empty() || meant.size() == matched.size()) return std::nullopt;

  static const Regex word_before_index(R"(\w+(?=\.\d+\.))");
  const auto words = word_before_index.find_all(shape.layers.front().module_name);
  return LayerSelector(
      fmt::format(R"(re:.*{}\.{}\.)", words.empty() ? "" : words.front(),
                  meant.size() == 1 ? meant[0] : fmt::format("({})", joined(meant, "|"))));
}

void SelectorCount::add(const LayerSelector& selector) {
  if (++entries_ > kMostSelectors)
    throw InputError("this preset has too many layer selectors; the limit is {}", kMostSelectors);
  if (selector.is_pattern() && ++patterns_ > kMostPatterns)
    throw InputError("this preset has too many patterns; the limit is {}", kMostPatterns);
}

LayerList parse_layer_list(std::string_view text) {
  LayerList list;
  SelectorCount count;
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || (text[at] == ',' && depth <= 0)) {
      const std::string_view entry = trimmed(text.substr(start, at - start));
      if (!entry.empty()) count.add(list.emplace_back(entry));
      start = at + 1;
      depth = 0;
    } else if (text[at] == '\\' && at + 1 < text.size()) {
      ++at;
    } else if (text[at] == '(' || text[at] == '[' || text[at] == '{') {
      ++depth;
    } else if (text[at] == ')' || text[at] == ']' || text[at] == '}') {
      --depth;
    }
  }
  return list;
}

std::string to_text(const LayerList& list) {
  std::vector<std::string> entries;
  for (const LayerSelector& selector : list) entries.push_back(selector.text());
  return joined(entries);
}

LayerList layer_list_of(std::span<const LayerIndex> ascending) {
  return parse_layer_list(joined(as_ranges(ascending)));
}

std::vector<LayerIndex> matches(const LayerList& list, const ModelShape& shape) {
  std::set<LayerIndex> all;
  for (const LayerSelector& selector : list) {
    for (const LayerIndex index : selector.matches(shape)) all.insert(index);
  }
  return {all.begin(), all.end()};
}

}  // namespace kvlens
