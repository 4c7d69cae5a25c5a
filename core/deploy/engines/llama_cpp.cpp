// llama.cpp takes one type for all keys and one for all values, and rotates both or neither.

#include <fmt/core.h>

#include <algorithm>

#include "core/deploy/engines/engine.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/stages/staged_format.h"

namespace kvlens {
namespace {

constexpr auto kTypes =
    std::to_array<std::string_view>({"f16", "q8_0", "q4_0", "q5_1", "q5_0", "q4_1", "iq4_nl"});
constexpr size_t kTypesInEveryBuild = 3;

Codec codec_of(std::string_view type, Rotation rotation) {
  Codec codec = find_codec(type).value_or(Codec());
  if (codec.is_lossy()) codec = with_rotation(codec, rotation);
  return codec;
}

std::string_view type_of(const Codec& codec) {
  return *std::ranges::find(
      kTypes, codec, [&](std::string_view type) { return codec_of(type, rotation_of(codec)); });
}

std::vector<Offer> offers(const Plan& /*plan*/, const ExportOptions& /*options*/) {
  std::vector<Offer> all;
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

std::string objection(const Plan& /*plan*/, const LayerPlan& layer, const Offer& /*offer*/,
                      const ExportOptions& /*options*/) {
  if (layer.shape.mla &&
      (layer.codecs.key != layer.codecs.value || rotation_of(layer.codecs.key) != Rotation::none))
    return "for MLA, llama.cpp needs one type on both sides, and rotates neither";
  const bool ragged = std::ranges::any_of(kSides, [&](Side side) {
    return layer.codecs[side].is_lossy() && layer.shape.dim[side] % kGgmlBlock != 0;
  });
  return ragged ? "llama.cpp quantizes only head sizes that are multiples of 32" : "";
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

Export write(const ExportJob& job) {
  const BySide<Codec>& codecs = job.offer.codecs;
  const bool unrotated = std::ranges::any_of(kSides, [&](Side side) {
    return codecs[side].is_lossy() && rotation_of(codecs[side]) == Rotation::none;
  });
  // Quantized values need flash attention.
  const std::string line =
      fmt::format("{}llama-server {}{}", unrotated ? "LLAMA_ATTN_ROT_DISABLE=1 " : "",
                  job.offer.setting, codecs.value.is_lossy() ? " --flash-attn on" : "");
  Export result{{}, line + " -m MODEL"};
  if (const auto note = build_note(type_of(codecs.key), type_of(codecs.value)))
    result.notes.push_back(*note);
  std::string script = "#!/bin/sh\n" + heading_of(job.plan) + "#   sh FILE -m MODEL\n";
  for (const std::string& note : result.notes) script += as_comment(note);
  result.files = {{job.output, script + line + " \"$@\"\n"}};
  return result;
}

}  // namespace

const Engine kLlamaCpp{"llama.cpp", "llama.cpp", "llama-server.sh", offers, objection, write};

}  // namespace kvlens
