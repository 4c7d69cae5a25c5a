#include "core/model/weights/layer_weights.h"

namespace kvlens {
namespace {

struct LinearVisitor {
  template <typename... Parts>
  void all(const Parts&... parts) const {
    (one(parts), ...);
  }
  template <typename Part>
  void one(const std::optional<Part>& part) const {
    if (part) one(*part);
  }
  template <typename Part>
  void one(const std::vector<Part>& parts) const {
    for (const Part& part : parts) one(part);
  }

  void one(const LinearWeights& linear) const { visit(linear); }
  void one(const MlaWeights& mla) const {
    all(mla.q_a_proj, mla.q_b_proj, mla.kv_a_proj, mla.kv_b_proj, mla.by_head.key,
        mla.by_head.value);
  }
  void one(const SelfAttentionWeights& part) const { all(part.qkv, part.latent, part.output); }
  void one(const RecurrentWeights& part) const {
    all(part.input_projections, part.output_projection);
  }
  void one(const MlpWeights& mlp) const { all(mlp.gate, mlp.up, mlp.down); }
  void one(const DenseMlpWeights& dense) const { one(dense.mlp); }
  void one(const MoeWeights& moe) const {
    all(moe.router, moe.experts, moe.to_latent, moe.from_latent, moe.shared_expert,
        moe.shared_expert_gate);
  }
  void one(const LayerInputWeights& part) const { all(part.gate, part.projection); }

  const std::function<void(const LinearWeights&)>& visit;
};

}  // namespace

void LayerWeights::for_each_linear(const std::function<void(const LinearWeights&)>& visit) const {
  LinearVisitor{visit}.all(attention, recurrence, dense, moe, layer_input);
}

}  // namespace kvlens
