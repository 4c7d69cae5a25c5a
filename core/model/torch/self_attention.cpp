#include "core/model/torch/self_attention.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/tensor.h>

namespace kvlens {
namespace {

/// Whatever `rms_norm_eps` says.
constexpr double kLatentEpsilon = 1e-6;

/// [batch, tokens, heads × dim] as [batch, heads, tokens, dim].
at::Tensor split_heads(const at::Tensor& x, int64_t dim) {
  return x.unflatten(2, {-1, dim}).transpose(1, 2);
}

}  // namespace

/// RoPE at some consecutive positions. At position p, the pair (a, b) with frequency f becomes
/// gain · (a cos pf − b sin pf, b cos pf + a sin pf).
class SelfAttention::RotaryEmbedding {
 public:
  RotaryEmbedding(const RopeScheme& rope, const at::Tensor& frequencies, TokenRange positions,
                  at::ScalarType type)
      : rope_(rope) {
    const at::Tensor angles =
        at::arange(positions.begin, positions.end, frequencies.options()).outer(frequencies);
    cos_ = angles.cos().mul_(rope.gain).to(type);
    sin_ = angles.sin().mul_(rope.gain).to(type);
  }

  /// `x` is [batch, heads, tokens, dim]. Channels beyond the pairs pass unchanged.
  at::Tensor apply_rope(const at::Tensor& x) const {
    const int64_t pairs = rope_.usual.pairs();
    if (pairs == 0) return x;
    const auto halves = [=](const at::Tensor& vectors, bool adjacent) {
      const at::Tensor paired = vectors.narrow(-1, 0, 2 * pairs);
      return adjacent ? paired.unflatten(-1, {-1, 2}).unbind(-1) : paired.chunk(2, -1);
    };
    at::Tensor rotated = 2 * pairs < x.size(-1) ? x.clone(at::MemoryFormat::Contiguous)
                                                : at::empty(x.sizes(), x.options());
    const std::vector<at::Tensor> from = halves(x, rope_.projects_adjacent_pairs);
    std::vector<at::Tensor> to = halves(rotated, rope_.usual.adjacent_pairs);
    at::mul_out(to[0], from[0], cos_).addcmul_(from[1], sin_, -1);
    at::mul_out(to[1], from[1], cos_).addcmul_(from[0], sin_);
    return rotated;
  }

 private:
  const RopeScheme& rope_;
  at::Tensor cos_, sin_;  // [tokens, pairs]
};

SelfAttention::SelfAttention(const DecoderConfig& config, const LayerShape& shape,
                             const LayerWeights& weights, at::TensorOptions options)
    : shape_(shape),
      rope_(config.rope_of(shape)),
      frequencies_(at::tensor(rope_.usual.frequencies, options.dtype(at::kFloat))),
      frequencies_when_long_(at::tensor(rope_.when_long.frequencies, options.dtype(at::kFloat))),
      query_norm_(weights.query_norm, config, options),
      key_norm_(weights.key_norm, config, options),
      output_(weights.attention_output, options) {
  for (const LinearWeights& projection : weights.qkv) qkv_.emplace_back(projection, options);
  if (weights.sinks) sinks_ = loaded_tensor(*weights.sinks, options.dtype(at::kFloat));
  if (!weights.latent) return;
  q_a_proj_ = {weights.latent->q_a_proj, options};
  q_b_proj_ = {weights.latent->q_b_proj, options};
  kv_a_proj_ = {weights.latent->kv_a_proj, options};
  kv_b_proj_ = {weights.latent->kv_b_proj, options};
  query_norm_.epsilon = key_norm_.epsilon = kLatentEpsilon;
}

at::Tensor SelfAttention::multi_head_attention(const at::Tensor& x, const RotaryEmbedding& rope,
                                               int64_t start, KvCache& cache) const {
  const int64_t dim = shape_.dim.key;
  std::vector<at::Tensor> parts;
  parts.reserve(qkv_.size());
  for (const Linear& projection : qkv_) parts.push_back(projection(x));
  if (parts.size() == 1) {
    parts = parts[0].split_with_sizes(
        {shape_.heads * dim, shape_.kv_heads * dim, shape_.kv_heads * dim}, -1);
  }
  for (at::Tensor& part : parts) part = split_heads(part, dim);
  return cache.store_and_attend({rope.apply_rope(query_norm_(parts[0])), start, sinks_},
                                {rope.apply_rope(key_norm_(parts[1])), parts[2]});
}

/// MLA with weight absorption, as engines decode. With the cached latent c and kv_b_proj = [Wk; Wv]
/// for a head, q·(Wk c) = (q Wk)·c and Σ p (Wv c) = Wv (Σ p c), so attention reads the cache
/// itself.
at::Tensor SelfAttention::latent_attention(const at::Tensor& x, const RotaryEmbedding& rope,
                                           int64_t start, KvCache& cache) const {
  const MlaHeadDims head = shape_.mla.value();
  const std::vector<at::Tensor> kv_b = kv_b_proj_.matrix()
                                           .unflatten(0, {shape_.heads, -1})
                                           .split_with_sizes({head.key, head.value}, 1);
  const std::vector<at::Tensor> query =
      split_heads(q_b_proj_(query_norm_(q_a_proj_(x))), head.key + shape_.dim.value)
          .split_with_sizes({head.key, shape_.dim.value}, -1);
  const std::vector<at::Tensor> new_kv =
      kv_a_proj_(x).unsqueeze(1).split_with_sizes({shape_.dim.key, shape_.dim.value}, -1);
  const at::Tensor absorbed = at::cat({query[0].matmul(kv_b[0]), rope.apply_rope(query[1])}, -1);
  return cache
      .store_and_attend({absorbed, start, sinks_},
                        {key_norm_(new_kv[0]), rope.apply_rope(new_kv[1])})
      .matmul(kv_b[1].mT());
}

at::Tensor SelfAttention::operator()(const at::Tensor& x, int64_t start, KvCache& cache) const {
  const RotaryEmbedding rope(
      rope_, cache.capacity() > rope_.long_after ? frequencies_when_long_ : frequencies_,
      {start, start + x.size(1)}, x.scalar_type());
  const at::Tensor attended = shape_.mla ? latent_attention(x, rope, start, cache)
                                         : multi_head_attention(x, rope, start, cache);
  return output_(attended.transpose(1, 2).flatten(2));
}

}  // namespace kvlens
