#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "core/model/torch/linear.h"
#include "core/model/torch/norm.h"
#include "core/model/torch/rotary_embedding.h"
#include "core/model/torch/self_attention.h"

namespace kvlens {
namespace {

/// Whatever `rms_norm_eps` says.
constexpr double kLatentEpsilon = 1e-6;

/// Wk and Wv of each head: [heads, key or value, latent].
BySide<at::Tensor> up_projections(const MlaWeights& weights, int64_t heads, MlaHeadDims head,
                                  at::TensorOptions options) {
  if (weights.kv_b_proj) {
    const at::Tensor both = Linear(weights.kv_b_proj, options).matrix().unflatten(0, {heads, -1});
    return {both.narrow(1, 0, head.key), both.narrow(1, head.key, head.value)};
  }
  BySide<std::vector<at::Tensor>> each;
  for (const Side side : kSides) {
    for (const LinearWeights& one : weights.by_head[side])
      each[side].push_back(Linear(one, options).matrix());
  }
  return {at::stack(each.key).mT(), at::stack(each.value)};
}

/// MLA with weight absorption, as engines decode. With the cached latent c and kv_b_proj = [Wk; Wv]
/// for a head, q·(Wk c) = (q Wk)·c and Σ p (Wv c) = Wv (Σ p c), so attention reads the cache
/// itself.
class LatentAttention final : public SelfAttention {
 public:
  LatentAttention(const DecoderConfig& config, const LayerShape& shape,
                  const SelfAttentionWeights& weights, const MlaWeights& latent,
                  at::TensorOptions options)
      : dim_(shape.dim),
        rope_(config.rope_of(shape), options),
        q_a_proj_(latent.q_a_proj, options),
        q_b_proj_(latent.q_b_proj, options),
        kv_a_proj_(latent.kv_a_proj, options),
        output_(weights.output, options),
        up_(up_projections(latent, shape.heads, shape.mla.value(), options)),
        query_norm_(weights.query_norm, config, options),
        latent_norm_(weights.key_norm, config, options) {
    query_norm_.epsilon = latent_norm_.epsilon = kLatentEpsilon;
  }

  at::Tensor operator()(const at::Tensor& x, Positions positions, KvCache& cache) const override {
    const RopeAngles angles = rope_.angles(positions, x.size(1), cache.capacity());
    const int64_t unrotated = up_.key.size(1);
    const std::vector<at::Tensor> query =
        split_heads(q_b_proj_(query_norm_(q_a_proj_(x))), unrotated + dim_.value)
            .split_with_sizes({unrotated, dim_.value}, -1);
    const std::vector<at::Tensor> new_kv =
        kv_a_proj_(x).unsqueeze(1).split_with_sizes({dim_.key, dim_.value}, -1);
    const at::Tensor absorbed =
        at::cat({query[0].matmul(up_.key), angles.apply_rope(query[1])}, -1);
    const at::Tensor attended =
        cache.store_and_attend({absorbed, positions.start, {}, positions.ragged},
                               {latent_norm_(new_kv[0]), angles.apply_rope(new_kv[1])});
    return output_(merge_heads(attended.matmul(up_.value.mT())));
  }

 private:
  BySide<int> dim_;  // of the latent, and of the RoPE key
  RotaryEmbedding rope_;
  Linear q_a_proj_, q_b_proj_, kv_a_proj_, output_;
  BySide<at::Tensor> up_;
  Norm query_norm_, latent_norm_;
};

}  // namespace

std::unique_ptr<SelfAttention> make_latent_attention(const DecoderConfig& config,
                                                     const LayerShape& shape,
                                                     const SelfAttentionWeights& weights,
                                                     at::TensorOptions options) {
  return std::make_unique<LatentAttention>(config, shape, weights, weights.latent.value(), options);
}

}  // namespace kvlens
