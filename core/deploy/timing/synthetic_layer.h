#pragma once

#include "core/deploy/timing/timing.h"
#include "core/runtime/backend/paged_cache.h"

namespace kvlens {

enum class Operation { encode, decode, attend };
inline constexpr std::array kOperations{Operation::encode, Operation::decode, Operation::attend};
std::string_view name_of(Operation operation);

/// A batch of sequences of one length.
struct Workload {
  int batch = 1;
  int64_t tokens = 0;

  auto operator<=>(const Workload&) const = default;
};

/// Gaussian bfloat16 numbers on the backend's device. They repeat after a million or so.
Tensor synthetic_tensor(Backend& backend, Extent extent);

/// Fitted on synthetic numbers where they need that, and as if under RoPE.
FittedCodecs synthetic_codecs(const BySide<Codec>& codecs, const LayerShape& shape);

/// One layer's paged cache, full of synthetic keys and values, to time work on.
class SyntheticLayer {
 public:
  /// A sliding layer holds its window at most.
  SyntheticLayer(const Stopwatch& stopwatch, const LayerShape& shape, FittedCodecs codecs,
                 Workload workload);

  /// A bound on the device memory that it takes.
  static int64_t bytes_for(const LayerShape& shape, Workload workload);

  /// Each covers all tokens. A side with no codec is copied.
  Timing encode();
  Timing decode();
  /// One new token's attention in each sequence. Its bytes are those of the cache.
  Timing attend();
  /// After `attend`: whether that read the packed cache, and did not first decode it.
  bool is_fused() const { return is_fused_; }

 private:
  int64_t packed_bytes() const;
  int64_t plain_bytes() const;

  Stopwatch stopwatch_;
  PagedCache cache_;
  BySide<Tensor> plain_;
  Tensor queries_;
  bool is_mla_;
  bool is_fused_ = false;
};

}  // namespace kvlens
