#pragma once

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

extern const Engine kLlmCompressor;

namespace llm_compressor {

bool read(const ImportJob& job);

}  // namespace llm_compressor
}  // namespace kvlens
