#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/base/parallel.h"
#include "core/model/kernels/recurrent_scan.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/model/kernels/scan_on_cpu.cpp"
#include <hwy/foreach_target.h>
#include "core/runtime/backend/cpu/load_vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {
namespace {

/// The state's columns do not mix, so they are taken in strips that fit in L1.
constexpr int kStripVectors = 4;
constexpr int64_t kStripWidth = int64_t{kStripVectors} * kLanes;

struct alignas(64) StripRow : std::array<float, kStripWidth> {};

template <typename Body>
HWY_INLINE void for_each_vector(const Body& body) {
#pragma GCC unroll 4
  for (int i = 0; i < kStripVectors; ++i) body(i, i * kLanes);
}

/// One token's inputs to one head.
struct ScanToken {
  const float* query;
  const float* key;
  float decay, strength, skip;
};

/// Turns a strip of the token's value into that of its output.
void advance(std::vector<StripRow>& state, const ScanToken& token, bool has_delta_rule,
             StripRow& value) {
  const Floats decay = splat(token.decay);
  Floats written[kStripVectors];  // first Sᵀk, then u
  Floats output[kStripVectors];
  for_each_vector([&](int i, int) HWY_ATTR { written[i] = splat(0); });
  if (has_delta_rule) {
    const float* key = token.key;
    for (const StripRow& row : state) {
      const Floats k = splat(*key++);
      for_each_vector([&](int i, int c)
                          HWY_ATTR { written[i] = hn::MulAdd(k, load(&row[c]), written[i]); });
    }
  }
  for_each_vector([&](int i, int c) HWY_ATTR {
    written[i] = hn::Mul(splat(token.strength), hn::NegMulAdd(decay, written[i], load(&value[c])));
    output[i] = hn::Mul(splat(token.skip), load(&value[c]));
  });
  const float* key = token.key;
  const float* query = token.query;
  for (StripRow& row : state) {
    const Floats k = splat(*key++);
    const Floats q = splat(*query++);
    for_each_vector([&](int i, int c) HWY_ATTR {
      const Floats next = hn::MulAdd(k, written[i], hn::Mul(decay, load(&row[c])));
      store(next, &row[c]);
      output[i] = hn::MulAdd(q, next, output[i]);
    });
  }
  for_each_vector([&](int i, int c) HWY_ATTR { store(output[i], &value[c]); });
}

}  // namespace

void scan_head(const RecurrentScan& scan, int64_t sequence, int64_t head) {
  const int64_t dim = scan.values.extent.dim;
  const int64_t key_head = scan.key_head_of(head);
  const auto floats = [](uint8_t* vector) { return reinterpret_cast<float*>(vector); };
  for (int64_t first = 0; first < dim; first += kStripWidth) {
    const int64_t width = std::min(kStripWidth, dim - first);
    const int64_t corner = scan.state_offset(sequence, head) + first;
    std::vector<StripRow> state(scan.keys.extent.dim);
    for (int64_t i = 0; i < std::ssize(state); ++i)
      std::copy_n(scan.states + corner + i * dim, width, state[i].begin());
    StripRow value{};
    for (int64_t t = sequence * scan.tokens; t < (sequence + 1) * scan.tokens; ++t) {
      const float log_decay = scan.log_decays[t * scan.heads() + head];
      const ScanToken token{.query = floats(scan.queries.vector(key_head, t)),
                            .key = floats(scan.keys.vector(key_head, t)),
                            .decay = log_decay < kLogOfNoMemory ? 0 : std::exp(log_decay),
                            .strength = scan.write_strengths[t * scan.heads() + head],
                            .skip = scan.skips[head]};
      std::copy_n(floats(scan.values.vector(head, t)) + first, width, value.begin());
      advance(state, token, scan.has_delta_rule, value);
      std::copy_n(value.begin(), width, floats(scan.outputs.vector(head, t)) + first);
    }
    for (int64_t i = 0; i < std::ssize(state); ++i)
      std::copy_n(state[i].begin(), width, scan.new_states + corner + i * dim);
  }
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {

HWY_EXPORT(scan_head);

void run(const RecurrentScan& scan) {
  parallel_for(scan.sequences * scan.heads(), [&](int64_t i) {
    HWY_DYNAMIC_DISPATCH(scan_head)(scan, i / scan.heads(), i % scan.heads());
  });
}

}  // namespace kvlens::cpu
#endif
