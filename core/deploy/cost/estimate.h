#pragma once

#include "core/deploy/cost/engine_speed.h"
#include "core/deploy/cost/pass_cost.h"
#include "core/deploy/engines/allocation.h"

namespace kvlens {

/// What fits beside the weights.
struct Capacity {
  int64_t weight_bytes = 0;            ///< on all GPUs together
  int64_t room_bytes = 0;              ///< on each; 0 if the weights alone are too much
  int64_t sequences = 0;               ///< of the deployment's context
  int64_t tokens = 0;                  ///< in sequences of that length
  int64_t longest_context = 0;         ///< for its batch, up to the model's limit
  bool weights_are_estimated = false;  ///< from the config; else their size was read or given
};

/// In seconds, at one context length. Each is missing where the target's kernels were not measured.
struct Times {
  std::optional<double> attention{};  ///< in all layers, for one new token of each sequence
  std::optional<double> decode_step{};
  std::optional<double> prefill_tokens_per_second{};  ///< of one prompt
  // Only with KV Lens's kernels: for the codecs alone, or the plugin.
  std::optional<PassCost> decode{};
  std::optional<PassCost> prefill{};
};

/// A plan's memory and time under a deployment, as its target allocates and runs it.
class Estimate {
 public:
  /// Throws `InputError` if the model cannot be deployed so.
  Estimate(const Preset& preset, const ModelShape& shape, Deployment deployment);

  const Deployment& deployment() const { return deployment_; }
  /// What each GPU holds of each layer.
  const Plan& shard() const { return shard_; }
  /// On the GPU that holds the most. Sizes saturate rather than overflow.
  Allocation cache(int64_t tokens, int sequences = 1) const;
  /// Of the whole batch at the deployment's context, on all GPUs together.
  Allocation total_cache() const;
  /// Of the whole batch on the GPU that holds the most, cache and state.
  int64_t batch_bytes(int64_t tokens) const { return bytes_of(tokens, deployment_.batch); }
  /// The room that these sequences need on one GPU, or that the engine needs to start, if that is
  /// more.
  int64_t needed_bytes(int64_t tokens, int sequences) const;
  /// Nothing if the size of the weights is unknown.
  std::optional<Capacity> capacity() const;
  /// About the deployment, whatever the plan.
  std::vector<std::string> warnings() const;
  /// On where the engine takes more than the encoded bytes.
  std::vector<std::string> memory_notes() const { return allocation_notes(shard_, deployment_); }

  // With no target, these throw `InputError` if the GPU's profile has rates, but not one that the
  // plan's arithmetic needs.
  Times times(int64_t tokens) const;
  /// Of decode attention at the deployment's context; empty if there are no times.
  BySlot<double> attention_by_layer() const;
  /// The same in detail; empty unless the kernels are KV Lens's.
  BySlot<Cost> attention_costs() const;
  /// On whose kernels the times are for, and on why any are missing.
  std::vector<std::string> speed_notes() const;

 private:
  bool times_own_kernels() const;
  double attention_seconds(const EngineSpeed& speed, int64_t tokens) const;
  int64_t bytes_of(int64_t tokens, int sequences) const;

  Deployment deployment_;
  int64_t model_context_;
  bool is_state_unknown_;
  Plan shard_;
  /// One for each GPU where the engine deals out whole layers, and else one for all.
  std::vector<CacheAllocator> allocators_;
  int copies_ = 1;  ///< the GPUs that each allocator stands for
  std::optional<int64_t> weight_bytes_;
  bool weights_are_estimated_ = false;
  std::optional<DenseWeights> dense_weights_;
  EngineSpeed speed_;
};

/// Whether the engine, which may be null, can deal the model out to that many GPUs.
bool can_split(const ModelShape& shape, int gpus, const Engine* engine = nullptr,
               const EngineFlags& flags = {});

}  // namespace kvlens
