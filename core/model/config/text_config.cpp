#include "core/model/config/text_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/base/model_shape.h"
#include "core/base/text.h"
#include "core/model/config/plain_attention.h"
#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

constexpr Wrapper kAssumedWrapper{};
constexpr Family kAssumedFamily{.model_type = "",
                                .architecture = &kLlama,
                                .defaults = "{}",
                                .layer_pattern = LayerPattern::listed,
                                .runs = false};

const Wrapper* wrapper_of(const Json& file) {
  const auto found = std::ranges::find(wrappers(), file["model_type"].text(), &Wrapper::model_type);
  if (found != wrappers().end()) return &*found;
  const bool is_family =
      std::ranges::count(families(), file["model_type"].text(), &Family::model_type) > 0;
  return !is_family && file["text_config"].is_object() ? &kAssumedWrapper : nullptr;
}

/// Qwen2-VL's older configs have no `text_config`, and hold its settings themselves.
Json text_part(const Json& file, const Wrapper* wrapper) {
  return wrapper != nullptr && file["text_config"].is_set() ? file["text_config"] : file;
}

/// The types that run, or those that are only sized. A "_text" type goes by its model's name.
std::string listed_types(bool runs) {
  std::set<std::string> types;
  for (const Family& family : families()) {
    if (family.runs == runs) types.insert(replace_all(family.model_type, "_text", ""));
  }
  return joined(std::vector(types.begin(), types.end()));
}

[[noreturn]] void refuse_type(const Json& setting, std::string_view cause) {
  setting.fail(fmt::format(
      "'{}' is not supported, and its cache cannot be assumed to be that of plain attention: {}. "
      "For this model, {}. Then analyze, calibrate, study, resolve, export and estimate accept "
      "that capture in place of the model.\n"
      "Types that KV Lens runs: {}.\nTypes that it only sizes: {}",
      setting.text(), cause, kCaptureScriptAdvice, listed_types(true), listed_types(false)));
}

const Family& family_of(const Json& file, const Wrapper* wrapper) {
  const Json text = text_part(file, wrapper);
  std::string type = text["model_type"].text(file["model_type"].text());
  if (wrapper == &kAssumedWrapper) {
    if (const auto cause = why_not_plain_wrapper(file)) refuse_type(file["model_type"], *cause);
  } else if (wrapper != nullptr && type == wrapper->model_type) {
    type = wrapper->text_type;
  }
  const auto found = std::ranges::find(families(), type, &Family::model_type);
  if (found != families().end()) return *found;
  // A GGUF's own keys have been checked as it was read.
  if (quant_method_of(quantization_of(file)) == "gguf") return kAssumedFamily;
  if (const auto cause = why_not_plain_attention(text, file["text_config"].is_set()))
    refuse_type((text["model_type"].is_set() ? text : file)["model_type"], *cause);
  return kAssumedFamily;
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

Json TextConfig::operator[](const std::string& key) const {
  for (const auto& [usual, own] : family->aliases) {
    if (usual == key && settings[own].is_set()) return settings[own];
  }
  return settings[key];
}

bool TextConfig::is_assumed() const {
  return family == &kAssumedFamily || wrapper == &kAssumedWrapper;
}

Json TextConfig::layer_parts() const {
  for (const char* key : {"layers_block_type", "layer_types"}) {
    if (settings[key].is_set()) return settings[key];
  }
  return settings["hybrid_override_pattern"];
}

std::string TextConfig::model_type() const {
  return family == &kAssumedFamily ? settings["model_type"].text(file["model_type"].text())
                                   : std::string(family->model_type);
}

void TextConfig::check_runs() const {
  if (family->runs && !is_assumed()) return;
  const Json type = file["model_type"];
  type.fail(fmt::format(
      "KV Lens cannot run '{}' models. estimate, resolve and export work from this config. To "
      "analyze its errors, {}.\nTypes that KV Lens runs: {}",
      type.text(), kCaptureScriptAdvice, listed_types(true)));
}

int TextConfig::layer_count() const {
  if (family->layer_pattern == LayerPattern::one_part_each) {
    const Json parts = layer_parts();
    if (!parts.is_set())
      parts.fail(fmt::format("missing; it tells which layers of a '{}' model have attention",
                             family->model_type));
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
  return (*this)[architecture().keys.intermediate].integer(1, kMaxWidth, 4 * hidden());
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
