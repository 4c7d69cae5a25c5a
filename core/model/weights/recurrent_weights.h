#pragma once

#include "core/model/config/recurrence_config.h"
#include "core/model/weights/tensor_pool.h"

namespace kvlens {

/// One of a mixer's inputs among the outputs of a projection. Its share of key head h is the
/// `width` columns from `first + h * stride`.
struct ProjectedColumns {
  size_t projection = 0;
  int64_t first = 0;
  int64_t width = 0;
  int64_t stride = 0;
};

template <typename Item>
struct RecurrentInputs {
  Item queries{};
  Item keys{};
  Item values{};
  Item output_gates{};  ///< z
  Item time_steps{};    ///< a, or Mamba's dt
  Item write_gates{};   ///< b; Mamba has none, and repeats dt here
};

struct RecurrentWeights {
  std::vector<LinearWeights> input_projections{};
  RecurrentInputs<ProjectedColumns> columns{};
  /// [channels, 1, taps]. Its channels are q, k, v in a delta net, and v, k, q in Mamba.
  StoredTensor convolution{};
  std::optional<StoredTensor> convolution_bias{};
  StoredTensor decay_rates{};  ///< A, which is negative, or `A_log`, which is log(-A)
  bool are_rates_logs = true;
  StoredTensor time_step_bias{};
  std::optional<StoredTensor> skip{};  ///< Mamba's D
  StoredTensor norm{};
  LinearWeights output_projection{};
};

/// `prefix` is the mixer's, such as "model.layers.0.linear_attn.".
RecurrentWeights take_recurrent_weights(TensorPool& pool, const std::string& prefix,
                                        const RecurrenceConfig& config);

}  // namespace kvlens
