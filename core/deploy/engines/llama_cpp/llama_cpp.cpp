// llama.cpp takes one type for all keys and one for all values, and rotates both or neither.

#include "core/deploy/engines/llama_cpp/llama_cpp.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/engines/common/heading.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/stages/staged_format.h"

namespace kvlens::llama_cpp {
namespace {

constexpr auto kTypes =
    std::to_array<std::string_view>({"f16", "q8_0", "q4_0", "q5_1", "q5_0", "q4_1", "iq4_nl"});
constexpr size_t kTypesInEveryBuild = 3;
constexpr std::string_view kShebang = "#!/bin/sh\n";

Codec codec_of(std::string_view type, Rotation rotation) {
  Codec codec = find_codec(type).value_or(Codec());
  if (codec.is_lossy()) codec = with_rotation(codec, rotation);
  return codec;
}

std::string_view type_of(const Codec& codec) {
  return *std::ranges::find(
      kTypes, codec, [&](std::string_view type) { return codec_of(type, rotation_of(codec)); });
}

std::vector<EngineSetting> settings(const Plan& /*plan*/, const ExportOptions& /*options*/) {
  std::vector<EngineSetting> all;
  for (const Rotation rotation : {Rotation::ggml, Rotation::none}) {
    for (const std::string_view key : kTypes) {
      for (const std::string_view value : kTypes) {
        all.push_back({fmt::format("--cache-type-k {} --cache-type-v {}", key, value),
                       {codec_of(key, rotation), codec_of(value, rotation)}});
      }
    }
  }
  return all;
}

std::string why_unsupported(const Plan& /*plan*/, const LayerPlan& layer,
                            const EngineSetting& /*setting*/, const ExportOptions& /*options*/) {
  if (layer.shape.mla &&
      (layer.codecs.key != layer.codecs.value || rotation_of(layer.codecs.key) != Rotation::none))
    return "with MLA, llama.cpp needs the same type for keys and values, and does not rotate them";
  const bool has_partial_block = std::ranges::any_of(kSides, [&](Side side) {
    return layer.codecs[side].is_lossy() && layer.shape.dim[side] % kGgmlBlock != 0;
  });
  return has_partial_block ? "llama.cpp quantizes only head sizes that are multiples of 32" : "";
}

/// Without the right kernels, attention leaves the GPU's fast path, and may leave the GPU.
std::optional<std::string> build_note(std::string_view key, std::string_view value) {
  if (key == "iq4_nl" || value == "iq4_nl")
    return "No CUDA build has flash attention for iq4_nl, so attention will be slow.";
  if (key == value && std::ranges::count(std::span(kTypes).first(kTypesInEveryBuild), key) > 0)
    return std::nullopt;
  return fmt::format(
      "For these types, build llama.cpp with -DGGML_CUDA_FA_QUANTS={}-{}, or before September 2026 "
      "with -DGGML_CUDA_FA_ALL_QUANTS=ON. A default CUDA build runs their attention slowly, older "
      "ones on the CPU.",
      key, value);
}

/// The script is `start`, and then lines that depend on the setting alone.
Export script_for(const EngineSetting& setting, std::string start) {
  const BySide<Codec>& codecs = setting.codecs;
  const bool unrotated = std::ranges::any_of(kSides, [&](Side side) {
    return codecs[side].is_lossy() && rotation_of(codecs[side]) == Rotation::none;
  });
  // Quantized values need flash attention.
  const std::string line =
      fmt::format("{}llama-server {}{}", unrotated ? "LLAMA_ATTN_ROT_DISABLE=1 " : "", setting.name,
                  codecs.value.is_lossy() ? " --flash-attn on" : "");
  Export result{{}, line + " -m MODEL"};
  if (const auto note = build_note(type_of(codecs.key), type_of(codecs.value)))
    result.notes.push_back(*note);
  std::string script = std::move(start) + "#   sh FILE -m MODEL\n";
  for (const std::string& note : result.notes) script += as_comment(note, "#");
  result.files = {{{}, script + line + " \"$@\"\n", &kLlamaCpp}};
  return result;
}

Export write(const ExportJob& job) {
  Export result = script_for(job.setting, std::string(kShebang) + mark_line(job.plan));
  result.files[0].path = job.output;
  return result;
}

/// A script is written whole, so it replaces only one that is exactly as an export left it.
void check_existing(const SourceFile& file) {
  const std::string& text = file.text;
  if (!text.starts_with(fmt::format("{}{}", kShebang, kExportMark))) {
    throw InputError(
        "{}: this is not a script from an earlier export, and KV Lens does not edit other scripts "
        "or INI files",
        file.path);
  }
  const std::string start = text.substr(0, text.find('\n', kShebang.size()) + 1);
  auto first_edit = text.begin();
  for (const EngineSetting& setting : settings({}, {})) {
    const std::string script = script_for(setting, start).files[0].content;
    if (script == text) return;
    first_edit = std::max(first_edit, std::ranges::mismatch(text, script).in1);
  }
  throw InputError(
      "{}:{}: this script was edited after it was exported, and the edits would be lost", file.path,
      1 + std::count(text.begin(), first_edit, '\n'));
}

}  // namespace

}  // namespace kvlens::llama_cpp

const kvlens::Engine kvlens::kLlamaCpp{.name = "llama.cpp",
                                       .title = "llama.cpp",
                                       .file_name = "llama-server.sh",
                                       .settings = llama_cpp::settings,
                                       .why_unsupported = llama_cpp::why_unsupported,
                                       .write = llama_cpp::write,
                                       .check_existing = llama_cpp::check_existing};
