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

/// One token's inputs, as a lane holds them. They are zero beyond the head's sizes.
template <int Rows>
struct Token {
  float query[Rows], key[Rows], value[kColumns];
  float log_decay, strength;
};

template <int Rows>
__global__ void __launch_bounds__(kTokenWarps* kWarp) token_scan_kernel(const RecurrentScan scan) {
  const int64_t sequence = blockIdx.x / scan.heads();
  const int64_t head = blockIdx.x % scan.heads();
  const int64_t key_head = scan.key_head_of(head);
  const auto key_dim = static_cast<int>(scan.keys.extent.dim);
  const int first = (static_cast<int>(blockIdx.y) * kTokenWarps + warp_index()) * kColumns;
  const int columns = min(kColumns, static_cast<int>(scan.values.extent.dim) - first);
  if (columns <= 0) return;

  const auto row = [](int r) { return r * kWarp + lane_index(); };
  const auto load_token = [&](int64_t t) {
    Token<Rows> token;
    unrolled<Rows>([&](int r) {
      token.query[r] = row(r) < key_dim ? scan.queries.at(key_head, t, row(r)) : 0;
      token.key[r] = row(r) < key_dim ? scan.keys.at(key_head, t, row(r)) : 0;
    });
    unrolled<kColumns>(
        [&](int c) { token.value[c] = c < columns ? scan.values.at(head, t, first + c) : 0; });
    token.log_decay = scan.log_decays[t * scan.heads() + head];
    token.strength = scan.write_strengths[t * scan.heads() + head];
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
  const int64_t end = (sequence + 1) * scan.tokens;
  Token<Rows> next = load_token(sequence * scan.tokens);
  for (int64_t t = sequence * scan.tokens; t < end; ++t) {
    const Token<Rows> token = next;
    if (t + 1 < end) next = load_token(t + 1);  // in flight during this token's sums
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
    if (lane_index() < columns) scan.outputs.set(head, t, first + lane_index(), output);
  }
  for_each_entry([&](float entry, int64_t at) { scan.new_states[at] = entry; });
}

}  // namespace

void run(const RecurrentScan& scan) {
  const int64_t rows = ceil_div<int64_t>(scan.keys.extent.dim, kWarp);
  check(launch(rows <= 4   ? token_scan_kernel<4>
               : rows <= 8 ? token_scan_kernel<8>
                           : token_scan_kernel<kMaxHeadDim / kWarp>,
               {scan.sequences * scan.heads(),
                ceil_div<int64_t>(scan.values.extent.dim, kTokenWarps * kColumns)},
               kTokenWarps * kWarp, nullptr, scan));
}

}  // namespace kvlens::gpu
