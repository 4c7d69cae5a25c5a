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
  /// Throws `InputError` for a model of no known family.
  explicit TextConfig(const Json& file);

  Json operator[](const std::string& key) const { return settings[key]; }
  const Architecture& architecture() const { return *family->architecture; }
  int layer_count() const;
  int heads() const;
  int64_t hidden() const;
  int64_t intermediate() const;
  int64_t vocabulary() const;
  bool ties_embeddings() const;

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
