#include "core/model/torch/linear.h"
#include "core/model/torch/norm.h"
#include "core/model/torch/rotary_embedding.h"
#include "core/model/torch/self_attention.h"

namespace kvlens {
namespace {

class MultiHeadAttention final : public SelfAttention {
 public:
  MultiHeadAttention(const DecoderConfig& config, LayerIndex index, const LayerShape& shape,
                     const SelfAttentionWeights& weights, at::TensorOptions options)
      : config_(config),
        index_(index),
        shape_(shape),
        rope_(config.rope_of(shape), options),
        query_norm_(weights.query_norm, config, options),
        key_norm_(weights.key_norm, config, options),
        output_(weights.output, options) {
    for (const LinearWeights& projection : weights.qkv) qkv_.emplace_back(projection, options);
    if (weights.sinks) sinks_ = loaded_tensor(*weights.sinks, options.dtype(at::kFloat));
  }

  at::Tensor operator()(const at::Tensor& x, Positions positions, KvCache& cache) const override {
    const RopeAngles angles = rope_.angles(positions, x.size(1), cache.capacity());
    const Projected new_tokens = project(x);
    const Queries queries{rope_.grown(encoded(new_tokens.queries, query_norm_, angles), positions),
                          positions.start, sinks_, positions.ragged};
    const at::Tensor attended =
        owns_cache() ? cache.store_and_attend(queries, {encoded(new_tokens.keys, key_norm_, angles),
                                                        cached_values(new_tokens.values)})
                     : cache.attend_as_reader(queries, index_);
    return output_(merge_heads(
        config_.gates_attention ? spare(new_tokens.gates.sigmoid()).mul_(attended) : attended));
  }

  at::Tensor output_moment() const override {
    // [KV heads, group · hidden, dim]
    const at::Tensor blocks = output_.matrix()
                                  .to(at::kFloat)
                                  .unflatten(1, {shape_.kv_heads, -1, shape_.dim.value})
                                  .permute({1, 2, 0, 3})
                                  .flatten(1, 2);
    return blocks.mT().bmm(blocks);
  }

 private:
  /// Each is [batch, heads, tokens, dim], or undefined if the layer has none.
  struct Projected {
    at::Tensor queries{}, keys{}, values{}, gates{};
  };

  bool owns_cache() const { return index_ == shape_.index; }

  Projected project_fused(const at::Tensor& x) const {
    const int64_t dim = shape_.dim.key;
    const at::Tensor all = qkv_[0](x);
    const std::vector<at::Tensor> parts =
        config_.qkv_by_head ? split_heads(all, 3 * dim).chunk(3, -1)
                            : split_heads(all, dim).split_with_sizes(
                                  {shape_.heads, shape_.kv_heads, shape_.kv_heads}, 1);
    return {parts[0], parts[1], parts[2]};
  }

  Projected project(const at::Tensor& x) const {
    if (owns_cache() && qkv_.size() == 1) return project_fused(x);
    const int64_t dim = shape_.dim.key;
    const at::Tensor heads = split_heads(qkv_[0](x), config_.gates_attention ? 2 * dim : dim);
    Projected projected{heads.narrow(-1, 0, dim)};
    if (config_.gates_attention) projected.gates = heads.narrow(-1, dim, dim);
    if (!owns_cache()) return projected;
    projected.keys = split_heads(qkv_[1](x), dim);
    projected.values =
        config_.takes_values_from_keys(shape_) ? projected.keys : split_heads(qkv_[2](x), dim);
    return projected;
  }

  /// Queries or keys, with their norm and their positions.
  at::Tensor encoded(const at::Tensor& x, const Norm& norm, const RopeAngles& angles) const {
    switch (config_.family->query_key_span) {
      case NormSpan::all_heads:
        return angles.apply_rope(split_heads(norm(merge_heads(x)), x.size(-1)));
      case NormSpan::rotated_head:
        if (config_.query_key_norm && rope_.has_pairs())
          return rms_normalized(angles.apply_rope(x), config_.epsilon);
        break;
      case NormSpan::head: break;
    }
    return angles.apply_rope(norm(x));
  }

  at::Tensor cached_values(const at::Tensor& values) const {
    return config_.family->normalizes_values ? rms_normalized(values, config_.epsilon) : values;
  }

  const DecoderConfig& config_;
  LayerIndex index_;
  const LayerShape& shape_;
  RotaryEmbedding rope_;
  std::vector<Linear> qkv_;
  Norm query_norm_, key_norm_;
  at::Tensor sinks_;
  Linear output_;
};

}  // namespace

std::unique_ptr<SelfAttention> make_multi_head_attention(const DecoderConfig& config,
                                                         LayerIndex index, const LayerShape& shape,
                                                         const SelfAttentionWeights& weights,
                                                         at::TensorOptions options) {
  return std::make_unique<MultiHeadAttention>(config, index, shape, weights, options);
}

}  // namespace kvlens
