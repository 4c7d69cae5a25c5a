#pragma once

// How many bytes each module's weights take, by a checkpoint's quantization settings.

#include <map>
#include <optional>

#include "core/model/config/module_list.h"
#include "core/model/config/text_config.h"

namespace kvlens {

constexpr double kPlainBytes = 2;

std::vector<std::pair<std::string, Json>> members_if_set(const Json& object);

/// The output head is quantized only where the settings name it.
enum class WeightRole { linear, expert, head };

class WeightFormats {
 public:
  /// Nothing for a method that is not known. Throws `InputError` for settings that make no sense.
  static std::optional<WeightFormats> of(const TextConfig& config);

  /// With scales and zero points. `module` is "lm_head", or such as "layers.3.mlp.up_proj".
  double bytes_per_weight(const std::string& module, WeightRole role) const;
  bool is_plain() const {
    return linear_ == kPlainBytes && experts_ == kPlainBytes && named_.empty();
  }

 private:
  bool read(const Json& settings);
  void read_grouped_integers(const Json& settings);
  void read_compressed_tensors(const Json& settings);
  bool read_modelopt(const Json& settings);
  void read_quark(const Json& settings);
  void ignore(const Json& list);
  void name(const std::string& entry, double bytes);

  std::vector<std::string> roots_;  // the ways to spell what holds the layers
  bool whole_names_ = false;
  ModuleList ignored_;
  std::map<double, ModuleList> named_;  // by their bytes
  double linear_ = kPlainBytes;
  double experts_ = kPlainBytes;
};

}  // namespace kvlens
