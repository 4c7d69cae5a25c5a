#pragma once

#include "core/model/forward/language_model.h"
#include "core/model/torch/transformer.h"

namespace kvlens {

/// `LanguageModel::generate`. A batch's caches and recurrent states take at most `batch_bytes`.
std::vector<Continuation> generate_batches(Transformer& transformer, Backend& backend,
                                           std::span<const Generation> all, const StopRule& stop,
                                           int64_t batch_bytes, const Progress& progress);

}  // namespace kvlens
