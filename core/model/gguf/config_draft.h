#pragma once

#include <nlohmann/json.hpp>

#include <set>

#include "core/model/gguf/gguf_file.h"

namespace kvlens {

/// A config.json in the making. A *key* is the GGUF's, without the architecture's name in front:
/// "attention.head_count". A *setting* is the config's, and dots nest: "rope_parameters.factor".
class ConfigDraft {
 public:
  explicit ConfigDraft(const GgufFile& file);

  const GgufFile& file() const { return file_; }
  /// Without those for multi-token prediction.
  int layer_count() const { return layer_count_; }

  /// Counts the key as understood.
  Json operator[](const std::string& key);
  /// The first of these that the file has, or else the first. Converters differ in their names.
  Json any_of(std::initializer_list<const char*> keys);
  /// A whole number that the key gives once, or for each layer. A flag is 0 or 1.
  std::vector<int64_t> by_layer(const std::string& key, std::optional<int64_t> fallback = {});
  /// The keys that nothing has asked for, and that are set to something other than 0 or false.
  std::vector<std::string> unread_keys() const;
  /// That of the first layer that has it, such as "attn_q.bias"; null if none has.
  const StoredTensor* layer_tensor(const std::string& name) const;

  void set(const std::string& setting, nlohmann::json value);
  /// Messages about this setting will name the key.
  void set(const std::string& setting, nlohmann::json value, const std::string& key);
  /// Sets nothing if there is neither the key nor a fallback.
  void copy(const std::string& key, const std::string& setting, nlohmann::json fallback = {});
  /// `marked` where a layer's mark is not 0, and "full_attention" elsewhere.
  void set_layer_types(const std::vector<int64_t>& marks, const char* marked,
                       const std::string& key);

  /// The model can be sized all the same.
  void refuse_to_run(const std::string& key, std::string_view problem);
  /// Throws what the first `refuse_to_run` said.
  void check_runs() const;

  Json config() const;

 private:
  const GgufFile& file_;
  std::string prefix_;
  int layer_count_ = 0;
  nlohmann::json settings_;
  std::map<std::string, std::string> names_;  ///< the key of each setting
  std::set<std::string> read_keys_;
  std::string refusal_;
};

}  // namespace kvlens
