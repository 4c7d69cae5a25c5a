#include "core/workbench/study/archive.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {

Archive Archive::operator[](const std::string& key) const {
  return source_ ? Archive((*source_)[key], *store_) : Archive((*target_)[key], *store_);
}

Archive Archive::at(size_t index) const {
  return source_ ? Archive((*source_)[index], *store_) : Archive((*target_)[index], *store_);
}

void Archive::require(bool holds, std::string_view expected) const {
  if (source_ && !holds) source_->fail(fmt::format("expected {}", expected));
}

void Archive::text(std::string& value) const {
  if (source_) value = source_->text();
  if (!source_) *target_ = without_secrets(value);
}

void Archive::texts(std::vector<std::string>& values) const {
  list(values, 0, kAny, [](const Archive& item, std::string& value) { item.text(value); });
}

void Archive::flag(bool& value) const {
  if (source_) value = source_->flag(false);
  if (!source_) *target_ = value;
}

void Archive::maybe_real(std::optional<double>& value) const {
  maybe(value, [](const Archive& item, double& figure) { item.real(figure); });
}

double Archive::any_real(double value) const {
  if (source_) {
    if (!source_->is_text()) return source_->real();
    const std::string word = source_->text();
    require(word == "nan" || word == "inf" || word == "-inf", "a number");
    return word == "nan" ? NAN : word == "inf" ? INFINITY : -INFINITY;
  }
  *target_ = std::isfinite(value) ? nlohmann::json(value)
             : std::isnan(value)  ? nlohmann::json("nan")
                                  : nlohmann::json(value > 0 ? "inf" : "-inf");
  return value;
}

int64_t Archive::any_whole(int64_t value, int64_t low, int64_t high) const {
  if (source_) return source_->integer(low, high);
  *target_ = value;
  return value;
}

size_t Archive::any_choice(size_t index, std::span<const std::string_view> names) const {
  if (!source_) {
    *target_ = names[index];
    return index;
  }
  const auto found = std::ranges::find(names, source_->text());
  if (found == names.end())
    require(false, "one of " + joined(std::vector<std::string>(names.begin(), names.end())));
  return found - names.begin();
}

size_t Archive::any_size(size_t count, size_t least, size_t most) const {
  if (!source_) {
    *target_ = nlohmann::json::array_t(count);
    return count;
  }
  if (source_->size() < least || source_->size() > most)
    require(false, fmt::format("from {} to {} entries", least, most));
  return source_->size();
}

void Archive::engine(const Engine*& value) const {
  std::string name(value != nullptr ? value->name : "");
  text(name);
  value = find_engine(name);
  require(value != nullptr || name.empty(), "an engine's name");
}

template <typename Item>
void Archive::pooled(Item& value, std::vector<Item>& pool) const {
  size_t index = is_reading() ? 0 : std::ranges::find(pool, value) - pool.begin();
  if (!is_reading() && index == pool.size()) pool.push_back(value);
  whole(index, 0, std::ssize(pool) - 1);
  if (is_reading()) value = pool[index];
}

void Archive::preset(WrittenPreset& value) const { pooled(value, store_->presets); }

void Archive::preset(Preset& value) const {
  const auto known = std::ranges::find(store_->presets, value, &WrittenPreset::preset);
  WrittenPreset written;
  if (!is_reading()) written = known != store_->presets.end() ? *known : written_out(value);
  preset(written);
  value = std::move(written.preset);
}

void Archive::codec(Codec& value) const { pooled(value, store_->codecs); }

void Archive::reals(std::vector<double>& values) const {
  std::vector<double>& all = store_->numbers;
  if (!source_) {
    *target_ = {all.size(), values.size()};
    all.insert(all.end(), values.begin(), values.end());
    return;
  }
  const int64_t first = (*source_)[size_t{0}].integer(0, std::ssize(all));
  const int64_t count = (*source_)[size_t{1}].integer(0, std::ssize(all) - first);
  require((store_->numbers_read += count) <= all.size(), "numbers that no other entry uses");
  values.assign(all.begin() + first, all.begin() + first + count);
}

void Archive::reals(std::vector<double>& values, size_t count, bool may_be_empty) const {
  reals(values);
  if (values.size() != count && !(may_be_empty && values.empty()))
    require(false, fmt::format("{} numbers", count));
}

}  // namespace kvlens
