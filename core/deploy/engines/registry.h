#pragma once

// The list of engines. A new engine is a folder beside these, and one entry here.

#include <algorithm>

#include "core/deploy/engines/fastdeploy/fastdeploy.h"
#include "core/deploy/engines/kvtuner/kvtuner.h"
#include "core/deploy/engines/llama_cpp/llama_cpp.h"
#include "core/deploy/engines/llm_compressor/llm_compressor.h"
#include "core/deploy/engines/ollama/ollama.h"
#include "core/deploy/engines/plugin/plugin.h"
#include "core/deploy/engines/sglang/sglang.h"
#include "core/deploy/engines/tensorrt_llm/tensorrt_llm.h"
#include "core/deploy/engines/transformers/transformers.h"
#include "core/deploy/engines/vllm/vllm.h"

namespace kvlens {

inline std::span<const Engine* const> engines() {
  static constexpr std::array kAll{&kVllm,    &kPlugin,      &kLlmCompressor, &kLlamaCpp,
                                   &kSglang,  &kTensorRtLlm, &kFastDeploy,    &kTransformers,
                                   &kKvTuner, &kOllama};
  return kAll;
}

/// Null if no engine has this name.
inline const Engine* find_engine(std::string_view name) {
  const auto found = std::ranges::find(engines(), name, &Engine::name);
  return found == engines().end() ? nullptr : *found;
}

/// Null for the codecs alone.
inline const Engine* engine_of(const Plan& plan) { return find_engine(plan.target); }

}  // namespace kvlens
