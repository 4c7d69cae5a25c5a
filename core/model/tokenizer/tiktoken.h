#pragma once

#include <filesystem>

#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {

constexpr const char* kTiktokenFile = "tiktoken.model";

/// Kimi's tokenizer, from its ranks and its tokenizer_config.json. The pattern that splits words is
/// in neither file, but in the model's code, so any other model's tiktoken file is refused.
Tokenizer read_tiktoken(const std::filesystem::path& ranks, const Json& config);

}  // namespace kvlens
