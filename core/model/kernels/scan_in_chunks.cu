// A recurrence's scan in chunks of 32 tokens, on tensor cores (Yang et al., "Gated Delta
// Networks"). With a chunk's queries, keys and values as the rows of Q, K and V, G the running sum
// of g, and S the state before the chunk:
//
//     U = T (V − exp(G) K S)                    what the tokens write; only V in Mamba
//     O = exp(G) Q S + A U
//     S ← exp(G_last) S + Kᵀ (carry U)
//
// `prepare_kernel` makes T, A and the factors, which need no state, for all chunks at once.
// `chunk_scan_kernel` then goes through the chunks, with the state in registers.

#include "core/model/kernels/recurrence_on_gpu.h"
#include "gpu/kernels/block.cuh"
#include "gpu/status.h"

namespace kvlens::gpu {
namespace {

constexpr int kChunk = kWarp;
constexpr int kTokenTiles = kChunk / 8;
constexpr int kKeyTiles = kFusedKeyDim / 8;

/// One head's 16-bit vectors from some token on, in pieces of 8 channels.
struct Rows {
  __device__ Rows(const TensorView& view, int64_t head, int64_t token)
      : first(reinterpret_cast<const uint4*>(view.vector(head, token))),
        stride(static_cast<int>(view.token_stride / 8)) {}
  __device__ void next_chunk() { first += int64_t{kChunk} * stride; }

  const uint4* first;
  int stride;
};

/// A chunk of those. The padding spreads rows over the banks.
template <int Pieces, int Padding = 1>
struct Tile {
  uint4 rows[kChunk][Pieces + Padding];

  /// Starts the copy, among `Threads`. Rows from `tokens` on and pieces from `pieces` on are zero.
  template <int Threads>
  __device__ void fetch(int thread, const Rows& from, int tokens, int pieces = Pieces) {
    const int piece = thread % Pieces;
    const uint4* source = from.first + min(piece, pieces - 1);
    const int existing = piece < pieces ? tokens : 0;
    unrolled<kChunk * Pieces / Threads>([&](int i) {
      const int row = i * (Threads / Pieces) + thread / Pieces;
      copy_async(&rows[row][piece], source + int64_t{min(row, tokens - 1)} * from.stride,
                 row < existing);
    });
  }
};
using KeyTile = Tile<kKeyTiles>;

/// A lower-triangular matrix over a chunk's tokens: [i / 8][j] holds 8 rows i of column j.
using Triangle = uint4[kTokenTiles][kChunk];

/// What `prepare_kernel` leaves for one chunk of one value head.
struct ChunkFactors {
  /// A[i, j] = exp(G_i − G_j) q_i · k_j. Mamba's columns also hold β, and its diagonal D.
  Triangle attention;
  float decay[kChunk];  ///< exp(G_i)
  float carry[kChunk];  ///< exp(G_last − G_j), in Mamba times β_j
  /// T[i, j] = exp(G_i − G_j) M[i, j] β_j, where M⁻¹ = I + diag(β) (K Kᵀ below its diagonal).
  Triangle transform;
};

__host__ __device__ int chunks_of(const RecurrentScan& scan) {
  return static_cast<int>(ceil_div<int64_t>(scan.tokens, kChunk));
}

/// sums [16 × tokens] += left · rightᵀ, where `left(step, a)` gives 16 channels of 16 rows.
template <DType Type, typename Left>
__device__ void add_products(float (&sums)[kTokenTiles][4], Left left, const KeyTile& right) {
  const int lane = lane_index();
  unrolled<kKeyTiles / 2>([&](int step) {
    uint32_t a[4];
    left(step, a);
    unrolled<kTokenTiles / 2>([&](int pair) {
      uint32_t b[4];
      load_matrices<false>(
          b, &right.rows[16 * pair + lane / 16 * 8 + lane % 8][2 * step + lane / 8 % 2]);
      mma_16x8x16<Type>(sums[2 * pair], a, b[0], b[1]);
      mma_16x8x16<Type>(sums[2 * pair + 1], a, b[2], b[3]);
    });
  });
}

constexpr int kPrepareWarps = 4;
using Products = float[kChunk][kChunk + 8];

template <DType Type>
__device__ void store_column(const float (&column)[kChunk], Triangle& triangle) {
  unrolled<kTokenTiles>([&](int tile) {
    const auto pair = [&](int i) {
      return pack_half2<Type>(column[8 * tile + i], column[8 * tile + i + 1]);
    };
    triangle[tile][lane_index()] = {pair(0), pair(2), pair(4), pair(6)};
  });
}

struct Gates {
  float log_decay = 0;
  float strength = 0;
};

/// Lane j has token j's gates, and makes column j.
template <DType Type, bool DeltaRule>
__device__ void write_factors(const Products& query_key, const Products& key_key, Gates gates,
                              float skip, ChunkFactors& factors) {
  const float strength = gates.strength;
  const int j = lane_index();
  // The floor keeps G small enough for its differences to be exact.
  float sum = gates.log_decay < kLogOfNoMemory ? kLogOfNoMemory : gates.log_decay;
  unrolled<5>([&](int step) {
    const float earlier = __shfl_up_sync(kFullMask, sum, 1 << step);
    if (j >= 1 << step) sum += earlier;
  });
  const auto decay_until = [&](int i) {
    const float decay = __expf(__shfl_sync(kFullMask, sum, i) - sum);
    return i >= j ? decay : 0;
  };
  const float weight = DeltaRule ? 1 : strength;
  factors.decay[j] = __expf(sum);
  factors.carry[j] = decay_until(kChunk - 1) * weight;
  float column[kChunk];
  unrolled<kChunk>([&](int i) {
    column[i] = decay_until(i) * query_key[i][j] * weight + (!DeltaRule && i == j ? skip : 0);
  });
  store_column<Type>(column, factors.attention);
  if constexpr (DeltaRule) {
    unrolled<kChunk>([&](int i) {  // forward substitution
      float recalled = 0;
      unrolled<kChunk>([&](int earlier) {
        if (earlier < i) recalled += key_key[i][earlier] * column[earlier];
      });
      column[i] = (i == j ? strength : 0) - __shfl_sync(kFullMask, strength, i) * recalled;
    });
    unrolled<kChunk>([&](int i) { column[i] *= decay_until(i); });
    store_column<Type>(column, factors.transform);
  }
}

/// A block takes one chunk of one key head, whose products serve all of its value heads.
template <DType Type, bool DeltaRule>
__global__ void __launch_bounds__(kPrepareWarps* kWarp)
    prepare_kernel(const RecurrentScan scan, ChunkFactors* factors) {
  __shared__ KeyTile vectors[2];                // Q, K
  alignas(16) __shared__ Products products[2];  // Q Kᵀ, K Kᵀ
  const int chunks = chunks_of(scan);
  const int64_t sequence = blockIdx.x / chunks;
  const int chunk = static_cast<int>(blockIdx.x) % chunks;
  const int tokens = static_cast<int>(scan.tokens) - chunk * kChunk;
  const int64_t first = sequence * scan.tokens + chunk * kChunk;
  const int warp = warp_index();
  const int lane = lane_index();
  constexpr int kThreads = kPrepareWarps * kWarp;
  vectors[0].fetch<kThreads>(thread_index(), {scan.queries, blockIdx.y, first}, tokens);
  vectors[1].fetch<kThreads>(thread_index(), {scan.keys, blockIdx.y, first}, tokens);
  commit_copies();
  const auto gates_of = [&](int member) {
    if (member >= scan.group() || lane >= tokens) return Gates{};
    const int64_t at = (first + lane) * scan.heads() + scan.head_of(blockIdx.y, member);
    return Gates{scan.log_decays[at], scan.write_strengths[at]};
  };
  Gates next = gates_of(warp);
  wait_for_copies<0>();
  __syncthreads();

  if (const int which = warp / 2, row = warp % 2 * 16; DeltaRule || which == 0) {
    float sums[kTokenTiles][4] = {};
    const auto left = [&](int step, uint32_t(&a)[4]) {
      load_matrices<false>(a, &vectors[which].rows[row + lane % 16][2 * step + lane / 16]);
    };
    add_products<Type>(sums, left, vectors[1]);
    unrolled<kTokenTiles * 4>([&](int i) {
      products[which][row + lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] =
          sums[i / 4][i % 4];
    });
  }
  __syncthreads();

  for (int member = warp; member < scan.group(); member += kPrepareWarps) {
    const int64_t head = scan.head_of(blockIdx.y, member);
    const Gates gates = next;
    next = gates_of(member + kPrepareWarps);
    write_factors<Type, DeltaRule>(products[0], products[1], gates, scan.skips[head],
                                   factors[(sequence * scan.heads() + head) * chunks + chunk]);
  }
}

// In the scan, value channels do not mix. So each warp takes 16 of them, as the rows of Sᵀ, Uᵀ and
// Oᵀ, and the result of one product is already laid out as the left operand of the next.
constexpr int kScanWarps = 4;
constexpr int kFetchWarps = 2;  // these only copy, and keep that off the others' critical path
constexpr int kStages = 3;
constexpr int kBlockChannels = kScanWarps * kFusedValueStep;

struct Stage {
  KeyTile queries, keys;
  Tile<kBlockChannels / 8, 2> values;
  ChunkFactors factors;
};

/// Unlike `__syncthreads`, this lets warps arrive from different places in the code.
__device__ void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

/// 16 value channels by a chunk's tokens.
using Strip = float[kTokenTiles][4];
using PackedStrip = uint32_t[kTokenTiles / 2][4];
using State = float[kKeyTiles][4];

/// The channel of a fragment's row. In this order, a transposed fragment gives each lane four
/// adjacent channels of one token.
__device__ int channel_of(int row) { return row % 8 / 2 * 4 + row / 8 * 2 + row % 2; }

/// Columns 16 · `step` onwards, as a left operand.
template <DType Type, int Tiles>
__device__ void pack_step(const float (&sums)[Tiles][4], int step, uint32_t (&a)[4]) {
  unrolled<4>([&](int i) {
    const float(&tile)[4] = sums[2 * step + i / 2];
    a[i] = pack_half2<Type>(tile[i % 2 * 2], tile[i % 2 * 2 + 1]);
  });
}

__device__ void scale_tokens(Strip& strip, const float (&factors)[kChunk]) {
  unrolled<kTokenTiles>([&](int tile) {
    const float2 pair = reinterpret_cast<const float2*>(factors)[4 * tile + lane_index() % 4];
    unrolled<4>([&](int i) { strip[tile][i] *= i % 2 == 0 ? pair.x : pair.y; });
  });
}

/// sums += strip · triangleᵀ
template <DType Type>
__device__ void add_mixed(Strip& sums, const Strip& strip, const Triangle& triangle) {
  PackedStrip a;
  unrolled<kTokenTiles / 2>([&](int step) { pack_step<Type>(strip, step, a[step]); });
  unrolled<kTokenTiles>([&](int tile) {
    uint32_t b[4];
    load_matrices<true>(b, &triangle[tile][lane_index()]);
    mma_16x8x16<Type>(sums[tile], a[0], b[0], b[1]);
    if (tile >= 2) mma_16x8x16<Type>(sums[tile], a[1], b[2], b[3]);
  });
}

/// Takes the warp's state through one chunk.
template <DType Type, bool DeltaRule>
__device__ void advance(State& state, const Stage& stage, int warp, Strip& outputs) {
  const int lane = lane_index();
  const ChunkFactors& factors = stage.factors;
  const auto rounded_state = [&](int step, uint32_t(&a)[4]) { pack_step<Type>(state, step, a); };
  Strip written;
  unrolled<kTokenTiles>([&](int tile) {
    const uint2 four =
        reinterpret_cast<const uint2*>(stage.values.rows[8 * tile + lane / 4])[4 * warp + lane % 4];
    const uint32_t pairs[] = {transposed(four.x), transposed(four.y)};
    unrolled<4>([&](int i) { written[tile][i] = unpack_half2<Type>(pairs[i / 2], i % 2); });
  });
  Strip errors = {};
  if constexpr (DeltaRule) add_products<Type>(errors, rounded_state, stage.keys);
  add_products<Type>(outputs, rounded_state, stage.queries);
  if constexpr (DeltaRule) {
    scale_tokens(errors, factors.decay);
    unrolled<kTokenTiles * 4>([&](int i) {
      errors[i / 4][i % 4] = written[i / 4][i % 4] - errors[i / 4][i % 4];
      written[i / 4][i % 4] = 0;
    });
    add_mixed<Type>(written, errors, factors.transform);
  }
  scale_tokens(outputs, factors.decay);
  add_mixed<Type>(outputs, written, factors.attention);

  scale_tokens(written, factors.carry);
  PackedStrip a;
  unrolled<kTokenTiles / 2>([&](int step) { pack_step<Type>(written, step, a[step]); });
  const float decay = factors.decay[kChunk - 1];
  unrolled<kKeyTiles>([&](int tile) {
    uint32_t b[4];
    load_matrices<true>(b, &stage.keys.rows[lane][tile]);
    unrolled<4>([&](int i) { state[tile][i] *= decay; });
    mma_16x8x16<Type>(state[tile], a[0], b[0], b[1]);
    mma_16x8x16<Type>(state[tile], a[1], b[2], b[3]);
  });
}

/// The value channels of one sequence and head that a block takes.
struct Place {
  int64_t sequence, head;
  int channel;
  int channels;  ///< from `channel` to the head's end
};

/// Keeps the stages filled. Like `scan_chunks`, it meets one barrier before each chunk.
template <bool DeltaRule>
__device__ void fetch_chunks(const RecurrentScan& scan, const Place& place,
                             const ChunkFactors* factors, Stage* stages) {
  constexpr int kThreads = kFetchWarps * kWarp;
  constexpr int kFactorPieces =
      (DeltaRule ? sizeof(ChunkFactors) : offsetof(ChunkFactors, transform)) / sizeof(uint4);
  const int thread = thread_index() - kScanWarps * kWarp;
  const int64_t key_head = scan.key_head_of(place.head);
  const int chunks = chunks_of(scan);
  const int64_t first = place.sequence * scan.tokens;
  Rows queries(scan.queries, key_head, first);
  Rows keys(scan.keys, key_head, first);
  Rows values(scan.values, place.head, first);
  values.first += place.channel / 8;
  for (int chunk = 0; chunk < chunks + kStages - 1; ++chunk) {
    if (chunk >= kStages - 1) {
      wait_for_copies<kStages - 2>();
      sync_block();
    }
    if (const int tokens = static_cast<int>(scan.tokens) - chunk * kChunk; tokens > 0) {
      Stage& stage = stages[chunk % kStages];
      stage.queries.fetch<kThreads>(thread, queries, tokens);
      stage.keys.fetch<kThreads>(thread, keys, tokens);
      stage.values.fetch<kThreads>(thread, values, tokens, place.channels / 8);
      unrolled<ceil_div(kFactorPieces, kThreads)>([&](int round) {
        if (const int i = round * kThreads + thread; i < kFactorPieces) {
          copy_async(reinterpret_cast<uint4*>(&stage.factors) + i,
                     reinterpret_cast<const uint4*>(factors + chunk) + i);
        }
      });
      queries.next_chunk(), keys.next_chunk(), values.next_chunk();
    }
    commit_copies();
  }
}

template <DType Type, bool DeltaRule>
__device__ void scan_chunks(const RecurrentScan& scan, const Place& place, const Stage* stages) {
  const int warp = warp_index();
  const int lane = lane_index();
  const int channel = place.channel + warp * kFusedValueStep;
  const bool is_used = warp * kFusedValueStep < place.channels;
  State state = {};
  const auto for_each_entry = [&](auto use) {
    if (!is_used) return;
    const int64_t corner = scan.state_offset(place.sequence, place.head) + lane % 4 * 2;
    unrolled<kKeyTiles * 4>([&](int i) {
      const int row = channel + channel_of(lane / 4 + i / 2 % 2 * 8);
      use(state[i / 4][i % 4], corner + row * kFusedKeyDim + i / 4 * 8 + i % 2);
    });
  };
  for_each_entry([&](float& entry, int64_t at) { entry = scan.states[at]; });
  // A lane writes four channels of every eighth token.
  const int64_t step = 8 * scan.outputs.token_stride / 4;
  uint2* to = reinterpret_cast<uint2*>(
                  scan.outputs.vector(place.head, place.sequence * scan.tokens + lane / 4)) +
              channel / 4 + lane % 4;
  const auto tokens = static_cast<int>(scan.tokens);
  for (int first = 0, stage = 0; first < tokens; first += kChunk, stage = (stage + 1) % kStages) {
    sync_block();
    if (!is_used) continue;
    Strip outputs = {};
    advance<Type, DeltaRule>(state, stages[stage], warp, outputs);
    unrolled<kTokenTiles>([&](int tile) {
      const uint2 four{transposed(pack_half2<Type>(outputs[tile][0], outputs[tile][1])),
                       transposed(pack_half2<Type>(outputs[tile][2], outputs[tile][3]))};
      if (first + 8 * tile + lane / 4 < tokens) *to = four;
      to += step;
    });
  }
  for_each_entry([&](float entry, int64_t at) { scan.new_states[at] = entry; });
}

template <DType Type, bool DeltaRule>
__global__ void __launch_bounds__((kScanWarps + kFetchWarps) * kWarp, 2)
    chunk_scan_kernel(const RecurrentScan scan, const ChunkFactors* factors) {
  const int channel = static_cast<int>(blockIdx.y) * kBlockChannels;
  const Place place{blockIdx.x / scan.heads(), blockIdx.x % scan.heads(), channel,
                    static_cast<int>(scan.values.extent.dim) - channel};
  auto* stages = reinterpret_cast<Stage*>(dynamic_shared());
  if (warp_index() < kScanWarps) {
    scan_chunks<Type, DeltaRule>(scan, place, stages);
  } else {
    fetch_chunks<DeltaRule>(scan, place, factors + int64_t{blockIdx.x} * chunks_of(scan), stages);
  }
}

template <DType Type, bool DeltaRule>
void launch_chunks(const RecurrentScan& scan, ChunkFactors* factors) {
  check(launch(prepare_kernel<Type, DeltaRule>,
               {scan.sequences * chunks_of(scan), scan.keys.extent.heads}, kPrepareWarps * kWarp,
               nullptr, scan, factors));
  check(launch(chunk_scan_kernel<Type, DeltaRule>,
               {.x = scan.sequences * scan.heads(),
                .y = ceil_div<int64_t>(scan.values.extent.dim, kBlockChannels),
                .shared_bytes = kStages * sizeof(Stage)},
               (kScanWarps + kFetchWarps) * kWarp, nullptr, scan, factors));
}

template <DType Type>
void launch_chunks(const RecurrentScan& scan, ChunkFactors* factors) {
  (scan.has_delta_rule ? launch_chunks<Type, true> : launch_chunks<Type, false>)(scan, factors);
}

}  // namespace

int64_t chunk_scratch_bytes(const RecurrentScan& scan) {
  return scan.sequences * scan.heads() * chunks_of(scan) * int64_t{sizeof(ChunkFactors)};
}

void run_in_chunks(const RecurrentScan& scan, void* scratch) {
  auto* factors = static_cast<ChunkFactors*>(scratch);
  if (scan.values.dtype == DType::float16) return launch_chunks<DType::float16>(scan, factors);
  launch_chunks<DType::bfloat16>(scan, factors);
}

}  // namespace kvlens::gpu
