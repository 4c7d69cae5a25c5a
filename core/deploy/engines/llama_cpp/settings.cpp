#include "core/deploy/engines/llama_cpp/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/engines/common/static_scales.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/stages/staged_format.h"

namespace kvlens::llama_cpp {
namespace cache_types {
namespace {

constexpr std::string_view kFp8 = "f8_e4m3";
constexpr auto kTypes = std::to_array<std::string_view>(
    {"f16", "q8_0", "q4_0", "q5_1", "q5_0", "q4_1", "iq4_nl", kFp8});
/// A default CUDA build has attention for each of these with itself.
constexpr auto kBuiltTypes = std::to_array<std::string_view>({"q4_0", "q8_0", "f16", "bf16", kFp8});

/// Of the other pairs, those that fill the gap between q8_0 and q4_0.
constexpr auto kCommonPairs = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"q8_0", "q5_1"}, {"q8_0", "q4_0"}, {"q5_1", "q5_1"}, {"q5_0", "q5_0"}});

Codec codec_of(std::string_view type, Rotation rotation) {
  const Codec codec = find_codec(type == kFp8 ? "fp8" : type).value_or(Codec());
  return has_blocks(codec) ? with_rotation(codec, rotation) : codec;
}

/// The converter to GGUF keeps KV scales only under ModelOpt's names.
bool loads_scales(const Plan& plan) {
  const std::string& method = plan.checkpoint.quant_method;
  return (method == "modelopt" || method == "gguf") && has_kv_scales(plan);
}

EngineSetting setting_of(std::string_view key, std::string_view value, Rotation rotation) {
  EngineSetting setting{fmt::format("--cache-type-k {} --cache-type-v {}", key, value),
                        {codec_of(key, rotation), codec_of(value, rotation)}};
  if (const auto note = build_note(key, value)) {
    setting.notes.push_back(*note);
    const bool is_common = std::ranges::count(kCommonPairs, std::pair(key, value)) > 0;
    setting.use = is_common ? EngineSetting::Use::needs_build : EngineSetting::Use::rare;
  }
  if (rotation == Rotation::none) setting.use = EngineSetting::Use::rare;
  return setting;
}

}  // namespace
}  // namespace cache_types

std::string_view type_of(const Codec& codec) {
  using namespace cache_types;
  if (codec.code == Code::fp8_e4m3) return kFp8;
  return *std::ranges::find(
      kTypes, codec, [&](std::string_view type) { return codec_of(type, rotation_of(codec)); });
}

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& /*options*/) {
  using namespace cache_types;
  std::vector<EngineSetting> all;
  for (const Rotation rotation : {Rotation::ggml, Rotation::none}) {
    for (const std::string_view key : kTypes) {
      for (const std::string_view value : kTypes) {
        const EngineSetting setting = setting_of(key, value, rotation);
        if (rotation == Rotation::none && !has_blocks(setting.codecs.key) &&
            !has_blocks(setting.codecs.value))
          continue;
        all.push_back(setting);
        // MLA has no rotated types.
        if (has_mla(plan) && !build_note(key, value)) all.back().use = EngineSetting::Use::usual;
        if ((key != kFp8 && value != kFp8) || !loads_scales(plan)) continue;
        all.push_back(with_static_scales(setting, true));
        if (plan.checkpoint.quant_method == "gguf") continue;
        all.back().notes.emplace_back(
            "The GGUF must be converted from this checkpoint, so that it has the KV scales.");
      }
    }
  }
  return all;
}

std::string why_unsupported(const Plan& plan, const LayerPlan& layer,
                            const EngineSetting& /*setting*/, const ExportOptions& /*options*/) {
  using namespace cache_types;
  const BySide<Codec>& codecs = layer.codecs;
  const bool has_fp8 = codecs.key.code == Code::fp8_e4m3 || codecs.value.code == Code::fp8_e4m3;
  if (layer.shape.mla && has_fp8) return "llama.cpp does not support f8_e4m3 with MLA";
  if (layer.shape.mla && (codecs.key != codecs.value || rotation_of(codecs.key) != Rotation::none))
    return "with MLA, llama.cpp needs the same type for keys and values, and does not rotate them";
  const bool has_partial_block = std::ranges::any_of(kSides, [&](Side side) {
    return has_blocks(codecs[side]) && layer.shape.dim[side] % kGgmlBlock != 0;
  });
  if (has_partial_block) return "llama.cpp quantizes only head sizes that are multiples of 32";
  return has_fp8 ? why_scales_differ(plan, layer, loads_scales(plan), "llama.cpp") : "";
}

/// Without the right kernels, attention leaves the GPU's fast path, and may leave the GPU.
std::optional<std::string> build_note(std::string_view key, std::string_view value) {
  using namespace cache_types;
  if (key == "iq4_nl" || value == "iq4_nl")
    return "No CUDA build has flash attention for iq4_nl, so attention will be slow.";
  if (key == value && std::ranges::count(kBuiltTypes, key) > 0) return std::nullopt;
  // The option replaces the default pairs. Commas, unlike semicolons, need no quotes in a shell.
  std::string pairs = fmt::format("{}-{}", key, value);
  for (const std::string_view type : kBuiltTypes) pairs += fmt::format(",{0}-{0}", type);
  return fmt::format(
      "For these types, build llama.cpp with -DGGML_CUDA_FA_QUANTS={} or, before September 2026, "
      "with -DGGML_CUDA_FA_ALL_QUANTS=ON. A default CUDA build runs their attention slowly, older "
      "ones on the CPU.",
      pairs);
}

Preset preset_of(BySide<std::string_view> types, bool rotates, const ModelShape& shape) {
  using namespace cache_types;
  Preset preset;
  for (const Side side : kSides) {
    if (types[side] == "bf16" || types[side] == "f32") continue;
    if (std::ranges::count(kTypes, types[side]) == 0)
      throw InputError(
          "the cache type '{}' is not supported; the supported types are f32, bf16, {}",
          types[side], fmt::join(kTypes, ", "));
    preset.codecs[side] = codec_of(types[side], rotates ? Rotation::ggml : Rotation::none);
  }
  return with_scales_of(settings(resolve({}, shape), {}), preset, shape);
}

}  // namespace kvlens::llama_cpp
