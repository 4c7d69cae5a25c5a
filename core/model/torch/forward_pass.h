#pragma once

#include "core/model/forward/language_model.h"
#include "core/model/torch/transformer.h"

namespace kvlens {

std::unique_ptr<ForwardPass> make_forward_pass(Transformer& transformer, Backend& backend,
                                               std::vector<int64_t> ids);

}  // namespace kvlens
