#pragma once

#include "core/runtime/codec/stages/runs.h"
#include "gpu/kernels/strips/job.cuh"

namespace kvlens::gpu {

/// What all three kernels set up.
template <typename Rounder>
struct Worker {
  __device__ __forceinline__ Worker(const StripJob& job, StripTask task, void* plain_data)
      : at{job.codec.format, job.codec.tables, blockIdx.y},
        walk(Tiling(at.format), job.plain.extent),
        plain(job.plain, plain_data, job.is_aligned, walk),
        rotation(at, walk.channel),
        quantizer(at, walk),
        incoming_bytes(job.incoming_bytes(task)),
        memory(dynamic_shared() + warp_index() * job.warp_bytes(task)) {}

  __device__ uint8_t* incoming(int slot) const { return memory + slot * incoming_bytes; }
  __device__ uint8_t* outgoing() const { return incoming(2); }

  /// Where channels have their own scales, the quantizer's strip is one channel of 32 tokens.
  __device__ bool is_transposed() const { return !quantizer.kIsTable && at.format.scales_channels; }
  template <typename Values>
  __device__ __forceinline__ void transpose(Values& values) const {
    if (is_transposed()) Transposer{outgoing()}(values);
  }
  /// The values of the quantizer's strip that lie within the head and these tokens. A row's tokens
  /// are left to `reaches`, as one test then serves all its values.
  __device__ StripMask within(int token, int begin, int end) const {
    if (!is_transposed()) return walk.channels;
    if (walk.first_channel + lane_index() >= at.format.dim) return 0;
    return first_values(end - token) & ~first_values(begin - token);
  }
  __device__ bool reaches(int token, int begin, int end) const {
    return is_transposed() || (token + walk.row >= begin && token + walk.row < end);
  }

  /// Calls `work(token, strip)` with each of this lane's transformed strips.
  template <typename Work>
  __device__ __forceinline__ void each_strip(bool may_use_tensor_cores, Work work) const {
    Strip x;
    const bool on_tensor_cores = may_use_tensor_cores &&
                                 rotation.suits_tensor_cores(at.format.dim) &&
                                 plain.dtype() != DType::float32;
    walk.run([&](int token, int slot) { plain.fetch(token, incoming(slot)); },
             [&](int /*token*/, int slot) { read(incoming(slot), on_tensor_cores, x); },
             [&](int token) {
               if (!on_tensor_cores) {
                 rotation.flip_signs(x);
                 rotation.hadamard(x);
               }
               if (const float gain = hadamard_of(at.format).gain;
                   gain != 1 && !quantizer.folds_gain())
                 each_value([&](int i) { x[i] *= gain; });
               transpose(x);
               work(token, x);
             });
  }

  __device__ __forceinline__ void read(const uint8_t* tile, bool rotates, Strip& x) const {
    if (plain.dtype() == DType::float32) {
      uint32_t words[kStrip];
      PlainTiles::read(tile, words);
      return each_value([&](int i) { x[i] = float_from_bits(words[i]); });
    }
    uint32_t pairs[kStrip / 2];
    PlainTiles::read(tile, pairs);
    with_half_type(plain.dtype(), [&](auto type) {
      constexpr DType kType = decltype(type)::value;
      if (rotates) return rotation.rotate_pairs<kType>(pairs, x);
      each_value([&](int i) { x[i] = unpack_half2<kType>(pairs[i / 2], i % 2); });
    });
  }

  /// Where this lane's channel has its scale, in a group over tokens.
  __device__ uint8_t* channel_scale(const TensorView& packed, int token) const {
    const int channel = walk.first_channel + lane_index();
    if (!is_transposed() || !at.format.groups_tokens || channel >= at.format.dim) return nullptr;
    return stages::PackedPlace(at.format, packed, at.head, token).channel_scales +
           kChannelScaleBytes * channel;
  }
  /// Null past the tensor's end. A last group over tokens has all its rows.
  __device__ uint8_t* packed_row(const TensorView& packed, int token) const {
    if (token + walk.row >= walk.tokens && !at.format.groups_tokens) return nullptr;
    return stages::PackedPlace(at.format, packed, at.head, token + walk.row).row;
  }

  HeadFormat at;
  TileWalk walk;
  PlainTiles plain;
  StripRotation rotation;
  StripQuantizer<Rounder> quantizer;
  int incoming_bytes;
  uint8_t* memory;
};

}  // namespace kvlens::gpu
