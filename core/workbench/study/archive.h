#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cmath>
#include <limits>
#include <map>
#include <span>

#include "core/base/json.h"
#include "core/workbench/study/study.h"

namespace kvlens {

/// One place in a study's JSON, which is either being read or being written. So one function
/// describes a record in both directions. Reading throws `InputError`, and names the place.
class Archive {
 public:
  static constexpr int64_t kAny = int64_t{1} << 53;

  /// What the places of one file share.
  struct Store {
    ModelShape shape;
    std::vector<double> numbers;  ///< all long lists, one after another
    size_t numbers_read = 0;
    std::vector<WrittenPreset> presets{};  ///< results name them by their place here
    std::vector<Codec> codecs{};           ///< likewise
  };

  Archive(Json source, Store& store) : source_(std::move(source)), store_(&store) {}
  Archive(nlohmann::json& target, Store& store) : target_(&target), store_(&store) {}

  bool is_reading() const { return target_ == nullptr; }
  Store& store() const { return *store_; }
  size_t layers() const { return store_->shape.layers.size(); }
  Archive operator[](const std::string& key) const;
  /// False only for a field that the file being read lacks, as one of an earlier release may.
  bool is_present() const { return !source_ || source_->is_set(); }
  /// Of what was read.
  void require(bool holds, std::string_view expected) const;

  void text(std::string& value) const;
  void texts(std::vector<std::string>& values) const;
  void flag(bool& value) const;
  /// It may be infinite or NaN.
  template <typename Real>
  void real(Real& value) const {
    value = static_cast<Real>(any_real(value));
  }
  void maybe_real(std::optional<double>& value) const;
  template <typename Whole>
  void whole(Whole& value, int64_t low, int64_t high) const {
    value = static_cast<Whole>(any_whole(static_cast<int64_t>(value), low, high));
  }
  template <typename Choice>
  void choice(Choice& value, std::span<const std::string_view> names) const {
    value = static_cast<Choice>(any_choice(static_cast<size_t>(value), names));
  }
  void slot(CacheSlot& value) const { whole(value, 0, static_cast<int64_t>(layers()) - 1); }
  /// Null for no engine.
  void engine(const Engine*& value) const;
  void preset(Preset& value) const;
  void preset(WrittenPreset& value) const;
  void codec(Codec& value) const;

  void reals(std::vector<double>& values) const;
  /// It must have this many, or none if `may_be_empty`.
  void reals(std::vector<double>& values, size_t count, bool may_be_empty = false) const;
  template <typename Whole>
  void wholes(std::vector<Whole>& values, int64_t low, int64_t high) const {
    std::vector<double> wide(values.begin(), values.end());
    reals(wide);
    if (!is_reading()) return;
    for (const double value : wide) {
      if (value != std::floor(value) || value < static_cast<double>(low) ||
          value > static_cast<double>(high))
        require(false, fmt::format("whole numbers from {} to {}", low, high));
    }
    values.assign(wide.begin(), wide.end());
  }

  /// `record(archive, item)` is called for each of `least` to `most` items.
  template <typename Item, typename Record>
  void list(std::vector<Item>& items, size_t least, size_t most, Record record) const {
    const size_t count = any_size(items.size(), least, most);
    for (size_t i = 0; i < count; ++i)
      record(at(i), is_reading() && i == items.size() ? items.emplace_back() : items[i]);
  }
  /// One item for each layer that has a cache.
  template <typename Item, typename Record>
  void by_slot(BySlot<Item>& items, Record record) const {
    list(items.items(), layers(), layers(), record);
  }
  template <typename Key, typename Value, typename Record>
  void map(std::map<Key, Value>& entries, Record record) const {
    std::vector<std::pair<Key, Value>> pairs(entries.begin(), entries.end());
    list(pairs, 0, kAny,
         [&](const Archive& entry, auto& pair) { record(entry, pair.first, pair.second); });
    entries = {pairs.begin(), pairs.end()};
  }
  template <typename Item, typename Record>
  void maybe(std::optional<Item>& item, Record record) const {
    if (source_ && source_->is_set()) item.emplace();
    if (item) record(*this, *item);
  }
  template <typename Item, typename Record>
  void maybe(std::shared_ptr<const Item>& item, Record record) const {
    std::optional<Item> copy = item ? std::optional(*item) : std::nullopt;
    maybe(copy, record);
    if (is_reading() && copy) item = std::make_shared<const Item>(std::move(*copy));
  }

 private:
  Archive at(size_t index) const;
  double any_real(double value) const;
  int64_t any_whole(int64_t value, int64_t low, int64_t high) const;
  size_t any_choice(size_t index, std::span<const std::string_view> names) const;
  size_t any_size(size_t count, size_t least, size_t most) const;
  template <typename Item>
  void pooled(Item& value, std::vector<Item>& pool) const;

  std::optional<Json> source_;
  nlohmann::json* target_ = nullptr;
  Store* store_;
};

using Words = std::vector<std::string_view>;
constexpr auto kSideWords = std::to_array({name_of(Side::key), name_of(Side::value)});
constexpr auto kDeviceWords = std::to_array<std::string_view>({"cpu", "cuda"});
constexpr auto kDTypeWords = std::to_array<std::string_view>({"float32", "float16", "bfloat16"});

// The records that have files of their own.
void record_model(const Archive& archive, Capture& outline);
void record_origin(const Archive& archive, Origin& origin);
void record_results(const Archive& archive, Results& results);
void record_tuning(const Archive& archive, Tuning& tuning);
/// All but the predictions. `bytes_of` is saved for the text's tokens, and for those that `runs`
/// name.
void record_text(const Archive& archive, Baseline& baseline,
                 std::span<const Predictions* const> runs);
/// All but the KL and the log.
void record_predictions(const Archive& archive, Predictions& predictions, size_t positions);
void record_haystack(const Archive& archive, Haystack& haystack);
void record_reply(const Archive& archive, Reply& reply);
/// All but the plans and their replies.
void record_prompts(const Archive& archive, Replies& result);
/// Without the predictions at each position.
void record_figures(const Archive& archive, Preset& preset, Quality& quality);
void record_choice(const Archive& archive, DeploymentChoice& choice);
void record_deployment(const Archive& archive, Deployment& deployment);
void record_rounding(const Archive& archive, EngineRounding& rounding);
/// Reads the plan as its preset's, with the target and the rounding that it was measured with.
void record_served(const Archive& archive, const Preset& preset, Plan& plan);
void record_replies(const Archive& archive, Compared<Replies>& replies);
void record_advice(const Archive& archive, Advice& advice);
void record_presets(const Archive& archive, std::vector<Preset>& presets);
/// A token may be part of a character, and JSON holds only whole ones.
void record_bytes(const Archive& archive, std::string& bytes);
void record_range(const Archive& archive, TokenRange& range);

}  // namespace kvlens
