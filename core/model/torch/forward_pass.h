#pragma once

#include "core/model/forward/language_model.h"
#include "core/model/torch/transformer.h"

namespace kvlens {

std::unique_ptr<ForwardPass> make_forward_pass(Transformer& transformer, Backend& backend,
                                               Window window);

/// `LanguageModel::compare`, for passes of this transformer.
void compare_passes(Transformer& transformer, std::span<const Comparison> all, Batching batching,
                    const TakePredictions& take, const Progress& progress);

/// Likewise, `LanguageModel::kl_of`.
std::vector<std::vector<double>> yardstick_kl(Transformer& transformer, Backend& backend,
                                              Yardstick yardstick,
                                              std::span<ForwardPass* const> passes,
                                              const Progress& progress);

}  // namespace kvlens
