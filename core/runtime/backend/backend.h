#pragma once

#include <algorithm>
#include <functional>
#include <future>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/attention.h"
#include "core/base/tensor.h"
#include "core/runtime/backend/arithmetic.h"
#include "core/runtime/backend/attend_step.h"
#include "core/runtime/codec/fitted_codec.h"
#include "core/runtime/codec/stages/error_sums.h"

namespace kvlens {

/// One layer's attention, over the exact cache and over the decoded one.
struct AttentionProblem {
  TensorView queries;  ///< [heads, queries, dim]; consecutive heads share a KV head
  TensorView keys;
  TensorView values;
  TensorView decoded_keys;
  TensorView decoded_values;
  std::span<const int64_t> positions;  ///< of each query; on the host
  std::span<const float> sinks;        ///< one extra logit for each head, or empty; on the host
  AttentionSpec spec;
  BySide<Keep> keep;
  TensorView
      rounded_queries{};  ///< what the quantized pass uses in place of `queries`; may be empty
  Operand probabilities{};
  /// The cache is MLA's: the queries' last channels meet the values, and the keys are what is
  /// mixed.
  bool is_latent = false;

  TensorView exact(Side side) const { return side == Side::key ? keys : values; }
  TensorView decoded(Side side) const { return side == Side::key ? decoded_keys : decoded_values; }
  Side attended_side() const { return is_latent ? Side::key : Side::value; }
};

/// Over the tokens that a query sees, with s the exact score and d what quantization adds to it.
struct LogitSums {
  double ss = 0;
  double sd = 0;
  double dd = 0;
  double count = 0;

  LogitSums& operator+=(const LogitSums& other) {
    *this = {ss + other.ss, sd + other.sd, dd + other.dd, count + other.count};
    return *this;
  }
  /// The part of the error that is proportional to the score: -0.1 if scores shrink by a tenth.
  double bias() const { return ss > 0 ? sd / ss : 0; }
  /// The mean square of the rest.
  double variance() const { return std::max((dd - bias() * sd) / count, 0.0); }
};

struct QueryError {
  double kl = 0;  ///< KL(exact ‖ quantized) of the attention weights, in nats
  SquaredError output;
  LogitSums logits{};
  double first_weight = 0;  ///< the exact weight of the cache's first token
};

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Whether timed work writes much. It decides what a GPU's L2 holds at the start.
enum class Traffic { reads, writes };

/// Runs codecs on one device. Tensors must lie on that device. Work is queued in order, and
/// whatever returns host data waits for it. One thread may use a backend at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  virtual std::string device_name() const = 0;

  /// The bytes of memory that this process can expect to get on the device.
  virtual int64_t memory_at_hand() const = 0;

  /// Dense and uninitialised. Throws `OutOfMemory`, after which the backend still works.
  virtual Tensor allocate(DType dtype, Extent extent) = 0;
  /// Between dense tensors of one size, each on the host or on this device.
  virtual void copy(const TensorView& from, const TensorView& to) = 0;
  /// As `to_device`, but on a GPU the copy runs beside the work that is queued meanwhile.
  virtual std::future<Tensor> send_ahead(const Tensor& tensor);

  /// Whether `encode`, `decode` and `sweep` run it in fused kernels, and not on the general path.
  virtual bool has_fused_kernels(const FittedCodec& /*codec*/) const { return false; }
  /// Makes ready all tables that `append` and `attend` need, as their first use otherwise would.
  virtual void load(const FittedCodec& codec) = 0;
  virtual void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) = 0;
  virtual void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) = 0;

  /// Quantizes tensors of one shape and type and sums each head's error, reading each value once
  /// and writing none. Tokens outside `quantized` add energy but no error. The result lists the
  /// heads of each tensor in turn. A scale that overflows makes its head's error non-finite.
  virtual std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                                      TokenRange quantized) = 0;
  /// The same errors and energies, of a tensor that has been decoded already.
  virtual std::vector<HeadSums> compare(const TensorView& exact, const TensorView& decoded,
                                        TokenRange quantized) = 0;

  /// The result is [heads, queries], row by row.
  virtual std::vector<QueryError> attention_error(const AttentionProblem& problem) = 0;

  // Serving. Once the codecs are loaded, these neither allocate nor wait.

  /// Queues all later work on this CUDA stream. A CPU has no use for one.
  virtual void use_stream(void* /*stream*/) {}
  virtual void append(const AppendStep& step) = 0;
  /// Fills the step's tokens from their slots, for an attention kernel that takes plain vectors.
  /// A token that has an exact slot comes from there.
  virtual void gather(const AppendStep& step) = 0;
  /// Nothing if `attend` has no kernel for the step's codecs at its head size. It depends on no
  /// length and no page.
  virtual std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) const = 0;
  /// Reads the pools as they are.
  virtual void attend(const AttendStep& step, const TensorView& scratch) = 0;

  /// The seconds that the device spends on what `work` queues. On a GPU, L2 starts with none of its
  /// data. Work that writes finds L2 full of changed lines, as it will leave it.
  virtual double time(const std::function<void()>& work, Traffic traffic) = 0;

  /// The tensor itself if it is already there, else a copy.
  Tensor to_device(const Tensor& tensor);
  Tensor to_host(const Tensor& tensor);

  Tensor encoded(const FittedCodec& codec, const TensorView& tensor);
  /// What attention would read after `tensor` went through the codec's bytes, in float32.
  Tensor round_trip(const FittedCodec& codec, const TensorView& tensor);

 protected:
  // Each throws `std::invalid_argument` unless the operands fit together and lie on this device.
  void check_operands(const FittedCodec& codec, const TensorView& plain,
                      const TensorView& packed) const;
  void check_operands(const FittedCodec& codec, std::span<const TensorView> tensors) const;
  void check_operands(const TensorView& exact, const TensorView& decoded) const;
  void check_operands(const AttentionProblem& problem) const;
  void check_operands(const AppendStep& step) const;
  void check_operands(const AttendStep& step, const TensorView& scratch) const;
  static void check_copy(const TensorView& from, const TensorView& to);

 private:
  void check_pools(const CacheView& cache, BySide<int> dim) const;
};

}  // namespace kvlens
