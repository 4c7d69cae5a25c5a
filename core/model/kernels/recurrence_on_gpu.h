#pragma once

// The kernels of a recurrent mixer, between its projections. They are queued on the default stream,
// which is LibTorch's too. A view's tokens are those of all sequences, one after another.

#include "core/model/kernels/recurrent_scan.h"

namespace kvlens::gpu {

constexpr int kFusedTaps = 4;
constexpr int kFusedKeyDim = 128;
/// A warp takes this many of a head's value channels, so the value dim must be a multiple.
constexpr int kFusedValueStep = 16;
constexpr int kMostFusedNormSize = 2048;

/// Makes a scan's inputs: silu of a causal convolution over each channel, and the two gates.
/// The views are [key heads, tokens, width], of 16 bits; the first three lie on 16 bytes.
struct FusedConvolution {
  int64_t sequences = 0;
  int64_t tokens = 0;  ///< of each sequence
  TensorView queries;
  TensorView keys;
  TensorView values;
  TensorView time_steps;
  TensorView write_gates;
  const float* taps = nullptr;            ///< [taps, channels]
  const float* bias = nullptr;            ///< [channels]
  const float* decay_rates = nullptr;     ///< [value heads]
  const float* time_step_bias = nullptr;  ///< [value heads]
  const void* history = nullptr;          ///< [sequences, taps - 1, channels]
  void* new_history = nullptr;
  void* vectors = nullptr;  ///< [all tokens, channels]
  float* log_decays = nullptr;
  float* write_strengths = nullptr;
  /// Then queries and keys are normalized, and β is the sigmoid of its gate and not the time step.
  bool has_delta_rule = false;
};

/// RMSNorm of each run of `size` channels, times silu of the gates, in place and in 16 bits.
struct FusedGatedNorm {
  void* outputs = nullptr;        ///< [all tokens, channels]
  TensorView gates;               ///< [key heads, tokens, width], on 16 bytes
  const float* weight = nullptr;  ///< [channels]
  int size = 0;
  float epsilon = 0;
  bool gates_first = false;
};

void run(const FusedConvolution& convolution);
void run(const FusedGatedNorm& norm);

/// Token by token, with sums in float32: for any sizes in that type, and for what
/// `FusedConvolution` has made.
void run(const RecurrentScan& scan);

/// In chunks, on tensor cores, for what `FusedConvolution` has made.
void run_in_chunks(const RecurrentScan& scan, void* scratch);
int64_t chunk_scratch_bytes(const RecurrentScan& scan);

}  // namespace kvlens::gpu
