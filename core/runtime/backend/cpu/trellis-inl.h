// Highway compiles this file once for each instruction set, hence the toggling guard.
#if defined(KVLENS_TRELLIS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVLENS_TRELLIS_INL_H
#undef KVLENS_TRELLIS_INL_H
#else
#define KVLENS_TRELLIS_INL_H
#endif

// The trellis of stages/trellis.h in vector registers, with the same results bit for bit. Each
// register of channels lies within one group of `kGradedGroup`.

#include <array>

#include "core/runtime/backend/cpu/codes-inl.h"
#include "core/runtime/codec/format/single_thread.h"
#include "core/runtime/codec/stages/short_trellis.h"
#include "core/runtime/codec/stages/trellis.h"

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {

/// Takes a vector's codes in order, and gives the index of each one's level; see `subset_of`.
class TrellisPath {
 public:
  TrellisPath() : codes_(splat_int(0)), one_back_(codes_), two_back_(codes_) {}

  HWY_INLINE Ints level_indices(Ints codes) {
    const Ints one_back = delayed(codes, codes_);
    const Ints two_back = delayed(one_back, one_back_);
    const Ints three_back = delayed(two_back, two_back_);
    const Ints upper = hn::Xor(codes, hn::And(hn::Xor(one_back, three_back), splat_int(1)));
    return hn::Or(hn::Add(upper, upper), hn::And(two_back, splat_int(1)));
  }

 private:
  /// Moves each code to the next channel. `before` is the last register that it was given.
  HWY_INLINE static Ints delayed(Ints codes, Ints& before) {
    const Ints lanes = hn::And(hn::Iota(kInts, kLanes - 1), splat_int(kLanes - 1));
    const Ints wrapped = hn::IfThenElse(hn::FirstN(kInts, kLanes - 1), codes, before);
    before = codes;
    return hn::TableLookupLanes(wrapped, hn::IndicesFromVec(kInts, lanes));
  }

  Ints codes_, one_back_, two_back_;
};

/// The levels of a short trellis's group from the channel `first` on, before their gain.
HWY_INLINE Floats bent_levels(const uint8_t* planes, int bits, const stages::BentLevels& levels,
                              int first) {
  const Ints own_bit = hn::Shl(splat_int(1), hn::Iota(kInts, first));
  Floats t = splat(levels.t_at(0));
  float place = levels.slope;
  const auto add = [&](uint32_t plane) HWY_ATTR {
    const auto is_set = hn::RebindMask(kFloats, hn::TestBit(splat_int(plane), own_bit));
    t = hn::IfThenElse(is_set, hn::Add(t, splat(place)), t);
    place *= 2;
  };
  const stages::Subsets subsets(load_bytes<uint16_t>(planes, 2));
  add(subsets.low);
  add(subsets.high);
  for (int k = 1; k < bits; ++k) add(load_bytes<uint16_t>(planes + 2 * k, 2));
  return hn::MulAdd(t, hn::Abs(t), t);
}

/// Whether the functions below can take this format.
inline bool fills_registers(const stages::Workspace& at) {
  return at.format.part_count == 1 && at.format.dim % kGradedGroup == 0;
}

inline void look_up_trellis_levels(const stages::Workspace& at, const Part& part) {
  const hn::Rebind<uint8_t, decltype(kInts)> bytes;
  TrellisPath path;
  for (int c = 0; c < part.dim; c += kLanes) {
    const Ints indices = path.level_indices(hn::PromoteTo(kInts, hn::LoadU(bytes, at.codes + c)));
    store(look_up(at.levels_at(part, c), 2 << at.bits_at(part, c), indices), at.decoded + c);
  }
}

/// For each channel, leaves the first of four neighbouring levels, and their squared errors by
/// subset.
inline void find_subset_costs(const stages::Workspace& at, const Part& part, int32_t* firsts) {
  for (int c = 0; c < part.dim; c += kLanes) {
    const float* levels = at.levels_at(part, c);
    const int table_bits = at.bits_at(part, c) + 1;
    const int count = 1 << table_bits;
    const Floats x = load(at.scaled + c);
    const Ints nearest = boundaries_reached(levels + count, table_bits, x);
    const auto is_below = hn::RebindMask(kInts, hn::Lt(x, look_up(levels, count, nearest)));
    const Ints first =
        hn::Clamp(hn::Sub(nearest, hn::IfThenElse(is_below, splat_int(2), splat_int(1))),
                  splat_int(0), splat_int(count - 4));
    hn::StoreU(first, kInts, firsts + c);
    const auto cost = [&, weight = splat(at.weight_at(c))](int subset) HWY_ATTR {
      const Ints index = hn::Add(first, hn::And(hn::Sub(splat_int(subset), first), splat_int(3)));
      const Floats error = hn::Sub(x, look_up(levels, count, index));
      return hn::Mul(hn::Mul(error, error), weight);
    };
    hn::StoreInterleaved4(cost(0), cost(1), cost(2), cost(3), kFloats,
                          at.subset_costs + stages::kTrellisSubsets * c);
  }
}

#if HWY_CAP_GE256
/// One register holds the eight states.
inline void search_trellis_in_registers(const stages::Workspace& at, const Part& part) {
  using stages::kTrellisStates;
  std::array<int32_t, kMaxHeadDim> firsts;
  find_subset_costs(at, part, firsts.data());

  const hn::CappedTag<float, kTrellisStates> states;
  const auto by_state = [&](int (*index_of)(int)) HWY_ATTR {
    std::array<int32_t, kTrellisStates> indices;
    for (int state = 0; state < kTrellisStates; ++state) indices[state] = index_of(state);
    return hn::SetTableIndices(states, indices.data());
  };
  const auto from_zero = by_state([](int state) { return state >> 1; });
  const auto from_one = by_state([](int state) { return (state + kTrellisStates) >> 1; });
  const auto on_zero = by_state(stages::subset_of);
  const auto on_one = by_state([](int state) { return stages::subset_of(state + kTrellisStates); });
  std::array<uint8_t, kMaxHeadDim + 8> oldest_bits;  // a bit for each state
  auto costs = hn::IfThenZeroElse(hn::FirstN(states, 1), hn::Set(states, INFINITY));
  for (int c = 0; c < part.dim; ++c) {
    const auto own = hn::LoadDup128(states, at.subset_costs + stages::kTrellisSubsets * c);
    const auto with_zero =
        hn::Add(hn::TableLookupLanes(costs, from_zero), hn::TableLookupLanes(own, on_zero));
    const auto with_one =
        hn::Add(hn::TableLookupLanes(costs, from_one), hn::TableLookupLanes(own, on_one));
    costs = hn::Min(with_one, with_zero);
    hn::StoreMaskBits(states, hn::Lt(with_one, with_zero), &oldest_bits[c]);
  }

  hn::StoreU(costs, states, at.path_costs);
  int state = stages::cheapest_state(stages::SingleThread(), at.path_costs);
  for (int c = part.dim - 1; c >= 0; --c) {
    const int path = state + (oldest_bits[c] >> state & 1) * kTrellisStates;
    at.codes[c] = stages::trellis_code(firsts[c], path);
    state = path >> 1;
  }
}
#endif

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
