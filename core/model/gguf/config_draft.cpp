#include "core/model/gguf/config_draft.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/model_shape.h"
#include "core/model/config/text_config.h"

namespace kvlens {

ConfigDraft::ConfigDraft(const GgufFile& file) : file_(file), prefix_(file.architecture() + ".") {
  const int64_t blocks = (*this)["block_count"].integer(1, kMaxLayers);
  layer_count_ =
      static_cast<int>(blocks - (*this)["nextn_predict_layers"].integer(0, blocks - 1, 0));
}

Json ConfigDraft::operator[](const std::string& key) {
  read_keys_.insert(key);
  return file_.metadata[prefix_ + key];
}

Json ConfigDraft::any_of(std::initializer_list<const char*> keys) {
  const auto* found =
      std::ranges::find_if(keys, [&](const char* key) { return (*this)[key].is_set(); });
  return (*this)[found == keys.end() ? *keys.begin() : *found];
}

std::vector<int64_t> ConfigDraft::by_layer(const std::string& key,
                                           std::optional<int64_t> fallback) {
  const Json given = (*this)[key];
  std::vector<int64_t> numbers;
  for (int layer = 0; layer < layer_count_; ++layer) {
    const Json own = given.is_list() ? given[layer] : given;
    const bool is_flag = own.is_false() || own.dump() == "true";
    numbers.push_back(is_flag
                          ? int64_t{own.flag(false)}
                          : own.integer(0, kMaxWidth, given.is_list() ? std::nullopt : fallback));
  }
  return numbers;
}

std::vector<std::string> ConfigDraft::unread_keys() const {
  std::vector<std::string> keys;
  for (const auto& [whole, value] : file_.metadata.members()) {
    if (whole.starts_with(prefix_) && value.is_on() &&
        !read_keys_.contains(whole.substr(prefix_.size())))
      keys.push_back(whole.substr(prefix_.size()));
  }
  return keys;
}

const StoredTensor* ConfigDraft::layer_tensor(const std::string& name) const {
  for (int layer = 0; layer < layer_count_; ++layer) {
    const auto found = file_.tensors.find(fmt::format("blk.{}.{}", layer, name));
    if (found != file_.tensors.end()) return &found->second;
  }
  return nullptr;
}

void ConfigDraft::set(const std::string& setting, nlohmann::json value) {
  nlohmann::json* place = &settings_;
  for (size_t start = 0; start <= setting.size();) {
    const size_t end = std::min(setting.find('.', start), setting.size());
    place = &(*place)[setting.substr(start, end - start)];
    start = end + 1;
  }
  *place = std::move(value);
}

void ConfigDraft::set(const std::string& setting, nlohmann::json value, const std::string& key) {
  names_[setting] = prefix_ + key;
  set(setting, std::move(value));
}

void ConfigDraft::copy(const std::string& key, const std::string& setting,
                       nlohmann::json fallback) {
  names_[setting] = prefix_ + key;
  if (const Json given = (*this)[key]; given.is_set()) {
    set(setting, nlohmann::json::parse(given.dump()));
  } else if (!fallback.is_null()) {
    set(setting, std::move(fallback));
  }
}

void ConfigDraft::set_layer_types(const std::vector<int64_t>& marks, const char* marked,
                                  const std::string& key) {
  nlohmann::json types;
  for (const int64_t mark : marks) types.push_back(mark != 0 ? marked : "full_attention");
  set("layer_types", std::move(types), key);
}

void ConfigDraft::refuse_to_run(const std::string& key, std::string_view problem) {
  if (refusal_.empty()) refusal_ = fmt::format("{}{}: {}", prefix_, key, problem);
}

void ConfigDraft::check_runs() const {
  if (!refusal_.empty())
    throw InputError("{}: {}, so this model can be sized, but not run", file_.origin, refusal_);
}

Json ConfigDraft::config() const {
  std::map<std::string, std::string> names = names_;
  names["model_type"] = "general.architecture";
  return Json::parse(settings_.dump(), file_.origin).with_names(std::move(names));
}

}  // namespace kvlens
