#pragma once

#include "core/model/config/recurrence_config.h"
#include "core/model/weights/tensor_pool.h"

namespace kvlens {

struct RecurrentWeights {};

/// `prefix` is the mixer's, such as "model.layers.0.linear_attn.".
RecurrentWeights take_recurrent_weights(TensorPool& pool, const std::string& prefix,
                                        const RecurrenceConfig& config);

}  // namespace kvlens
