#pragma once

#include <array>

#include "core/base/json.h"
#include "core/model/families/family.h"

namespace kvlens {

constexpr int64_t kMaxWidth = int64_t{1} << 24;
constexpr const char* kCaptureScriptAdvice =
    "use resources/capture.py, which can capture any causal model that transformers runs";

/// Where engines look for a checkpoint's quantization, in this order, also under `text_config`.
inline constexpr std::array kQuantizationKeys{"quantization_config", "compression_config"};

/// The part of a config.json that describes the language model, with its family's defaults.
struct TextConfig {
  /// Throws `InputError` for a model of no known family, unless it reads as plain attention.
  explicit TextConfig(const Json& file);

  Json operator[](const std::string& key) const;
  const Architecture& architecture() const { return *family->architecture; }
  /// What transformers calls the text model.
  const char* root() const {
    return wrapper != nullptr ? wrapper->root : architecture().names.root;
  }
  int layer_count() const;
  /// Where each layer has one part: the list of their names, or the text with a letter for each.
  Json layer_parts() const;
  int heads() const;
  int64_t hidden() const;
  int64_t intermediate() const;
  int64_t vocabulary() const;
  bool ties_embeddings() const;
  /// Whether its type is unknown, so that `family` describes plain attention, or its wrapper's is.
  bool is_assumed() const;
  /// Its family's, or else as the config names it.
  std::string model_type() const;
  /// Throws `InputError`, which says what does work, if the model can only be sized.
  void check_runs() const;

  Json file;
  const Wrapper* wrapper;  ///< null unless it is multimodal
  const Family* family;
  Json settings;
};

/// The quantization settings of a whole checkpoint; not set if it has none.
Json quantization_of(const Json& file);
/// In lower case, and "modelopt" for all of that tool's. Empty if the settings name none.
std::string quant_method_of(const Json& quantization);

void refuse_if_on(const Json& setting);

}  // namespace kvlens
