#pragma once

#include "core/deploy/engines/common/engine.h"

namespace kvlens::llama_cpp {

/// Only ggml's block types are rotated, and need flash attention. FP8 is none of them.
inline bool has_blocks(const Codec& codec) {
  return codec.is_lossy() && codec.code != Code::fp8_e4m3;
}

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& options);
std::string why_unsupported(const Plan& plan, const LayerPlan& layer, const EngineSetting& setting,
                            const ExportOptions& options);

/// What llama.cpp does on this model with two cache types. Throws `InputError` for one that it
/// lacks.
Preset preset_of(BySide<std::string_view> types, bool rotates, const ModelShape& shape);
/// The cache type of a codec that one of its settings has.
std::string_view type_of(const Codec& codec);
/// What to build so that this pair has CUDA attention; nothing if every build has it.
std::optional<std::string> build_note(std::string_view key, std::string_view value);

}  // namespace kvlens::llama_cpp
