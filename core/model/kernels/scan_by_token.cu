// A recurrence's scan, token by token: the general path, and the one for generation.

#include "core/base/model_shape.h"
#include "core/model/kernels/recurrence_on_gpu.h"
#include "gpu/kernels/block.cuh"
#include "gpu/status.h"

namespace kvlens::gpu {
namespace {

/// The value channels that a warp takes. Its lanes share out the key channels.
constexpr int kColumns = 4;
constexpr int kTokenWarps = 4;

/// Goes through the tokens of one head, from some channel on.
template <DType Type>
struct Cursor {
  using Stored = std::conditional_t<Type == DType::float32, float, uint16_t>;

  __device__ Cursor(const TensorView& view, int64_t head, int64_t token, int channel)
      : at(reinterpret_cast<Stored*>(view.vector(head, token)) + channel),
        stride(view.token_stride) {}
  __device__ void next() { at += stride; }
  __device__ float read(int channel, bool exists) const {
    const Stored stored = exists ? at[channel] : Stored{};
    if constexpr (Type == DType::float32)
      return stored;
    else
      return from_16_bits(stored, Type);
  }
  __device__ void write(float value) const {
    if constexpr (Type == DType::float32)
      *at = value;
    else
      *at = to_16_bits(value, Type);
  }

  Stored* at;
  int64_t stride;
};

/// One token's inputs, as a lane holds them. They are zero beyond the head's sizes.
template <int Rows>
struct Token {
  float query[Rows], key[Rows], value[kColumns];
  float log_decay, strength;
};

template <DType Type, int Rows>
__global__ void __launch_bounds__(kTokenWarps* kWarp) token_scan_kernel(const RecurrentScan scan) {
  const int64_t sequence = blockIdx.x / scan.heads();
  const int64_t head = blockIdx.x % scan.heads();
  const int64_t key_head = scan.key_head_of(head);
  const auto key_dim = static_cast<int>(scan.keys.extent.dim);
  const int first = (static_cast<int>(blockIdx.y) * kTokenWarps + warp_index()) * kColumns;
  const int columns = min(kColumns, static_cast<int>(scan.values.extent.dim) - first);
  if (columns <= 0) return;

  const auto row = [](int r) { return r * kWarp + lane_index(); };
  const int64_t start = sequence * scan.tokens;
  Cursor<Type> queries(scan.queries, key_head, start, lane_index());
  Cursor<Type> keys(scan.keys, key_head, start, lane_index());
  Cursor<Type> values(scan.values, head, start, first);
  Cursor<Type> outputs(scan.outputs, head, start, first + lane_index());
  int64_t gates = start * scan.heads() + head;
  const auto load_token = [&] {
    Token<Rows> token;
    unrolled<Rows>([&](int r) {
      token.query[r] = queries.read(r * kWarp, row(r) < key_dim);
      token.key[r] = keys.read(r * kWarp, row(r) < key_dim);
    });
    unrolled<kColumns>([&](int c) { token.value[c] = values.read(c, c < columns); });
    token.log_decay = scan.log_decays[gates];
    token.strength = scan.write_strengths[gates];
    queries.next(), keys.next(), values.next();
    gates += scan.heads();
    return token;
  };
  float state[kColumns][Rows] = {};
  const auto for_each_entry = [&](auto use) {
    const int64_t corner = scan.state_offset(sequence, head) + int64_t{first} * key_dim;
    unrolled<kColumns * Rows>([&](int i) {
      const int c = i / Rows, r = i % Rows;
      if (c < columns && row(r) < key_dim) use(state[c][r], corner + c * key_dim + row(r));
    });
  };
  const auto dot = [](const float(&a)[Rows], const float(&b)[Rows]) {
    float sum = 0;
    unrolled<Rows>([&](int r) { sum += a[r] * b[r]; });
    return reduce_lanes(sum, kWarp, Plus());
  };

  for_each_entry([&](float& entry, int64_t at) { entry = scan.states[at]; });
  const float skip = scan.skips[head];
  Token<Rows> next = load_token();
  for (auto left = static_cast<int>(scan.tokens); left > 0; --left) {
    const Token<Rows> token = next;
    if (left > 1) next = load_token();  // in flight during this token's sums
    const float decay = expf(token.log_decay);
    float recalled[kColumns] = {};
    if (scan.has_delta_rule)
      unrolled<kColumns>([&](int c) { recalled[c] = dot(state[c], token.key); });
    float output = 0;
    unrolled<kColumns>([&](int c) {
      const float written = token.strength * (token.value[c] - decay * recalled[c]);
      unrolled<Rows>([&](int r) { state[c][r] = decay * state[c][r] + token.key[r] * written; });
      const float sum = dot(state[c], token.query) + skip * token.value[c];
      if (lane_index() == c) output = sum;
    });
    if (lane_index() < columns) outputs.write(output);
    outputs.next();
  }
  for_each_entry([&](float entry, int64_t at) { scan.new_states[at] = entry; });
}

auto token_scan_kernel_for(const TensorView& keys) {
  constexpr int kUsual = kFusedKeyDim / kWarp;
  if (keys.dtype == DType::float16) return token_scan_kernel<DType::float16, kUsual>;
  if (keys.dtype == DType::bfloat16) return token_scan_kernel<DType::bfloat16, kUsual>;
  if (keys.extent.dim <= kFusedKeyDim) return token_scan_kernel<DType::float32, kUsual>;
  if (keys.extent.dim <= 2 * kFusedKeyDim) return token_scan_kernel<DType::float32, 2 * kUsual>;
  return token_scan_kernel<DType::float32, kMaxHeadDim / kWarp>;
}

}  // namespace

void run(const RecurrentScan& scan) {
  const int64_t blocks = ceil_div<int64_t>(scan.values.extent.dim, kTokenWarps * kColumns);
  check(launch(token_scan_kernel_for(scan.keys), {scan.sequences * scan.heads(), blocks},
               kTokenWarps * kWarp, nullptr, scan));
}

}  // namespace kvlens::gpu
