#pragma once

#include "core/model/forward/language_model.h"
#include "core/model/torch/transformer.h"

namespace kvlens {

std::unique_ptr<ForwardPass> make_forward_pass(Transformer& transformer, Backend& backend,
                                               Window window);

/// `LanguageModel::kl_of`, for passes of this transformer.
std::vector<std::vector<double>> yardstick_kl(Transformer& transformer, Backend& backend,
                                              Yardstick yardstick,
                                              std::span<ForwardPass* const> passes,
                                              const Progress& progress);

}  // namespace kvlens
