#pragma once

#include "core/deploy/timing/timing.h"
#include "core/plan/preset/plan.h"
#include "core/runtime/backend/paged_cache.h"

namespace kvlens {

enum class Operation { encode, decode, attend, append, prefill };
inline constexpr std::array kOperations{Operation::encode, Operation::decode, Operation::attend,
                                        Operation::append, Operation::prefill};
std::string_view name_of(Operation operation);

constexpr bool runs_attention(Operation operation) {
  return operation == Operation::attend || operation == Operation::prefill;
}

/// The new tokens of a timed prefill.
constexpr int kPrefillTokens = 128;

/// A batch of sequences of one length.
struct Workload {
  int batch = 1;
  int64_t tokens = 0;

  auto operator<=>(const Workload&) const = default;
};

/// Gaussian bfloat16 numbers on the backend's device. They repeat after a million or so.
Tensor synthetic_tensor(Backend& backend, Extent extent);

/// The layer's codecs, as if under RoPE. They have its saved fits, or else are fitted on synthetic
/// numbers.
FittedCodecs synthetic_codecs(const LayerPlan& layer);

/// One layer's paged cache, full of synthetic keys and values, to time work on.
class SyntheticLayer {
 public:
  /// A sliding layer holds its window at most.
  SyntheticLayer(const Stopwatch& stopwatch, const LayerShape& shape, FittedCodecs codecs,
                 Keep keep, Workload workload);

  /// A bound on the device memory that it takes.
  static int64_t bytes_for(const LayerShape& shape, Workload workload);

  /// - `encode` and `decode` cover all tokens. A side with no codec is copied.
  /// - `attend` and `append` cover one new token of each sequence.
  /// - `prefill` appends the last `kPrefillTokens` of the first sequence, and attends for them.
  ///
  /// Gives nothing for the last two if a codec scales over groups of tokens. Throws `InputError` if
  /// the backend cannot attend at this head size.
  std::optional<Timing> time(Operation operation);
  /// After `attend`: whether that read the packed cache, and did not first decode it.
  bool is_fused() const { return is_fused_; }

 private:
  std::optional<Timing> time_step(Operation operation);
  /// What one sequence's newest query reads.
  int64_t sequence_bytes() const;

  Stopwatch stopwatch_;
  LayerShape shape_;
  std::vector<int64_t> lengths_;
  PagedCache cache_;
  BySide<Tensor> plain_;
  bool is_fused_ = false;
};

}  // namespace kvlens
