#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/backend/attention.h"
#include "core/base/tensor.h"
#include "core/codec/fitted_codec.h"

namespace kvlens {

/// The two sums behind a normalised mean squared error.
struct SquaredError {
  double error = 0;   ///< Σ(x − x̂)²
  double energy = 0;  ///< Σx²

  KVLENS_PORTABLE SquaredError& operator+=(const SquaredError& other) {
    error += other.error;
    energy += other.energy;
    return *this;
  }
  double nmse() const { return error == 0 ? 0 : error / energy; }
};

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
  Keep keep;
};

struct QueryError {
  double kl = 0;  ///< KL(exact ‖ quantized) of the attention weights, in nats
  SquaredError output;
};

/// Runs codecs on one device. Tensors must lie on that device. Work is queued in order, and
/// whatever returns host data waits for it. One thread may use a backend at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  virtual std::string device_name() const = 0;

  /// Dense and uninitialised.
  virtual Tensor allocate(DType dtype, Extent extent) = 0;
  /// Between dense tensors of one size, each on the host or on this device.
  virtual void copy(const TensorView& from, const TensorView& to) = 0;

  virtual void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) = 0;
  virtual void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) = 0;

  /// Quantizes tensors of one shape and type and sums each head's error, reading each value once
  /// and writing none. Tokens outside `quantized` add energy but no error. The result lists the
  /// heads of each tensor in turn. A scale that overflows makes its head's error non-finite.
  virtual std::vector<SquaredError> sweep(const FittedCodec& codec,
                                          std::span<const TensorView> tensors,
                                          TokenRange quantized) = 0;

  /// The result is [heads, queries], row by row.
  virtual std::vector<QueryError> attention_error(const AttentionProblem& problem) = 0;

  /// The seconds that the device spends on what `work` queues. A GPU starts with nothing in L2.
  virtual double time(const std::function<void()>& work) = 0;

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
  void check_operands(const AttentionProblem& problem) const;
  static void check_copy(const TensorView& from, const TensorView& to);
};

}  // namespace kvlens
