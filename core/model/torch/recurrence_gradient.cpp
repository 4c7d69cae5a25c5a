// The scan of recurrent_scan.h in LibTorch's own operations, which autograd can follow.

#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include "core/model/kernels/recurrent_scan.h"
#include "core/model/torch/recurrence.h"

namespace kvlens {

// Within a chunk that starts from S, let c be the running sum of g, and D = exp(cᵢ − cⱼ) for j ≤ i:
//   U = β V, or under the delta rule (I + tril(β K Kᵀ ⊙ D, −1))⁻¹ β (V − exp(c) K S)
//   output = exp(c) Q S + (Q Kᵀ ⊙ D) U
//   S ← exp(c_last) S + (exp(c_last − c) K)ᵀ U
at::Tensor Recurrence::scan_with_autograd(const ScanInputs& inputs, at::Tensor& matrices) const {
  constexpr int64_t kChunk = 64;
  const int64_t heads = config_.value_heads;
  const int64_t group = heads / config_.key_heads;
  const int64_t key_width = config_.key_width();
  // Each list has chunks of [batch, value heads, tokens, dim].
  const auto chunks_of = [](const at::Tensor& all) { return all.transpose(1, 2).split(kChunk, 2); };
  const auto by_value_head = [&](int64_t first) {
    const at::Tensor own =
        inputs.vectors.narrow(2, first, key_width).unflatten(2, {config_.key_heads, -1});
    return chunks_of(config_.has_tiled_heads ? own.repeat({1, 1, group, 1})
                                             : own.repeat_interleave(group, 2));
  };
  const std::vector<at::Tensor> queries = by_value_head(0);
  const std::vector<at::Tensor> keys = by_value_head(key_width);
  const std::vector<at::Tensor> values =
      chunks_of(inputs.vectors.slice(2, 2 * key_width).unflatten(2, {heads, -1}));
  const std::vector<at::Tensor> strengths = chunks_of(inputs.write_strengths.unsqueeze(3));
  const std::vector<at::Tensor> log_decays =
      chunks_of(inputs.log_decays.clamp_min(kLogOfNoMemory).unsqueeze(3));

  at::Tensor state = matrices.view({-1, heads, config_.key_dim, config_.value_dim});
  std::vector<at::Tensor> outputs;
  for (size_t i = 0; i < queries.size(); ++i) {
    const at::Tensor sums = log_decays[i].cumsum(2);
    const at::Tensor decays = sums.sub(sums.mT()).tril().exp().tril();
    const at::Tensor from_start = sums.exp();
    at::Tensor writes = strengths[i].mul(values[i]);
    if (!config_.is_mamba()) {
      const at::Tensor strong_keys = keys[i].mul(strengths[i]);
      writes = at::linalg_solve_triangular(strong_keys.matmul(keys[i].mT()).mul(decays),
                                           writes.sub(strong_keys.mul(from_start).matmul(state)),
                                           /*upper=*/false, /*left=*/true, /*unitriangular=*/true);
    }
    outputs.push_back(queries[i]
                          .mul(from_start)
                          .matmul(state)
                          .add(queries[i].matmul(keys[i].mT()).mul(decays).matmul(writes))
                          .add(values[i].mul(skip_.view({-1, 1, 1}))));
    const at::Tensor last = sums.slice(2, -1);
    state = state.mul(last.exp()).add(keys[i].mul(last.sub(sums).exp()).mT().matmul(writes));
  }
  matrices = state.flatten(1);
  return at::cat(outputs, 2).transpose(1, 2).flatten(2).contiguous();
}

}  // namespace kvlens
