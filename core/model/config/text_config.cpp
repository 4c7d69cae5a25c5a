#include "core/model/config/text_config.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/model_shape.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

const Wrapper* wrapper_of(const Json& file) {
  const auto found = std::ranges::find(wrappers(), file["model_type"].text(), &Wrapper::model_type);
  return found == wrappers().end() ? nullptr : &*found;
}

/// Qwen2-VL's older configs have no `text_config`, and hold its settings themselves.
Json text_part(const Json& file, const Wrapper* wrapper) {
  return wrapper != nullptr && file["text_config"].is_set() ? file["text_config"] : file;
}

const Family& family_of(const Json& file, const Wrapper* wrapper) {
  const Json setting = text_part(file, wrapper)["model_type"];
  std::string type = setting.text(file["model_type"].text());
  if (wrapper != nullptr && type == wrapper->model_type) type = wrapper->text_type;
  std::vector<std::string> known;
  for (const Family& family : families()) {
    if (family.model_type == type) return family;
    if (family.runs && !family.has_position_axes) known.emplace_back(family.model_type);
  }
  setting.fail(fmt::format(
      "'{}' is not supported; the supported types are {}. For this model, {}. All commands except "
      "evaluate, needle and tune accept that capture in place of the model",
      type, joined(known), kCaptureScriptAdvice));
}

}  // namespace

TextConfig::TextConfig(const Json& file)
    : file(file),
      wrapper(wrapper_of(file)),
      family(&family_of(file, wrapper)),
      settings(text_part(file, wrapper)
                   .with_defaults(family->defaults)
                   .with_defaults(architecture().defaults)) {
  // Only a nested config leaves out sizes that equal their defaults. Elsewhere that would be a
  // guess.
  if (wrapper != nullptr && file["text_config"].is_set()) return;
  const Architecture::ConfigKeys& keys = architecture().keys;
  for (const char* key : {keys.heads, keys.hidden}) file[key].integer(1, kMaxWidth);
  if (family->layer_pattern != LayerPattern::one_part_each) file[keys.layers].integer(1, kMaxWidth);
}

Json TextConfig::layer_parts() const {
  for (const char* key : {"layers_block_type", "layer_types"}) {
    if (settings[key].is_set()) return settings[key];
  }
  return settings["hybrid_override_pattern"];
}

std::string TextConfig::model_type() const {
  return is_assumed() ? settings["model_type"].text(file["model_type"].text())
                      : std::string(family->model_type);
}

void TextConfig::check_runs() const {
  if (family->runs) return;
  file["model_type"].fail(fmt::format(
      "KV Lens can estimate memory and export configs for '{}' models, but cannot run them; {}",
      model_type(), kCaptureScriptAdvice));
}

int TextConfig::layer_count() const {
  if (family->layer_pattern == LayerPattern::one_part_each) {
    const Json parts = layer_parts();
    if (!parts.is_set()) parts.fail("missing; it tells which layers have attention");
    const size_t count = parts.is_text() ? parts.text().size() : parts.size();
    if (count < 1 || count > kMaxLayers)
      parts.fail(fmt::format("expected from 1 to {} layers, found {}", kMaxLayers, count));
    return static_cast<int>(count);
  }
  return static_cast<int>(settings[architecture().keys.layers].integer(1, kMaxLayers));
}

int TextConfig::heads() const {
  return static_cast<int>(settings[architecture().keys.heads].integer(1, kMaxHeads));
}

int64_t TextConfig::hidden() const {
  return settings[architecture().keys.hidden].integer(1, kMaxWidth);
}

int64_t TextConfig::intermediate() const {
  return settings[architecture().keys.intermediate].integer(1, kMaxWidth, 4 * hidden());
}

int64_t TextConfig::vocabulary() const { return settings["vocab_size"].integer(1, kMaxWidth); }

bool TextConfig::ties_embeddings() const {
  return settings["tie_word_embeddings"].flag(false) ||
         (wrapper != nullptr && file["tie_word_embeddings"].flag(wrapper->ties_by_default));
}

Json quantization_of(const Json& file) {
  for (const char* key : kQuantizationKeys) {
    if (file[key].is_set()) return file[key];
    if (file["text_config"][key].is_set()) return file["text_config"][key];
  }
  return file[kQuantizationKeys[0]];
}

std::string quant_method_of(const Json& quantization) {
  const std::string method = lower_case(quantization["quant_method"].text(""));
  const bool implies_modelopt = quantization.has("quant_algo") || quantization.has("quantization");
  if (method.starts_with("modelopt") || (method.empty() && implies_modelopt)) return "modelopt";
  return method == "compressed_tensors" ? "compressed-tensors" : method;
}

void refuse_if_on(const Json& setting) {
  if (setting.is_on()) setting.fail("this setting is not supported");
}

}  // namespace kvlens
