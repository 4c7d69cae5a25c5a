#include "core/measure/errors/last_coded.h"

#include <algorithm>

namespace kvlens {
namespace {

/// The kept bytes take at most one part in this many of the memory at hand.
constexpr int64_t kMemoryParts = 8;

bool differ_in_width_alone(Coding a, Coding b) {
  a.codec = fitted_like(a.codec);
  b.codec = fitted_like(b.codec);
  return a == b;
}

}  // namespace

const FittedCodec& LastCoded::fitted(Place place, const Coding& coding, const Site& site,
                                     const Fit& fit) {
  const auto last = entries_.find(place);
  const bool is_alike =
      last != entries_.end() && differ_in_width_alone(last->second.coding, coding);
  if (is_alike && last->second.coding == coding) return last->second.fitted;
  Entry entry{coding, is_alike ? last->second.fitted.with_width(coding.codec, site, fit)
                               : FittedCodec(coding.codec, site, fit)};
  return entries_.insert_or_assign(place, std::move(entry)).first->second.fitted;
}

Tensor LastCoded::round_trip(Place place, const TensorView& exact) {
  Entry& entry = entries_.at(place);
  if (backend_.has_fused_kernels(entry.fitted)) return backend_.round_trip(entry.fitted, exact);
  Tensor packed = entry.packed;
  if (!packed) {
    int64_t kept = entry.fitted.packed_extent(exact.extent).elements();
    for (const auto& [other, own] : entries_) kept += own.packed.extent.elements();
    const bool has_room = keeps_bytes_ && kept * kMemoryParts <= backend_.memory_at_hand();
    packed = backend_.encoded(entry.fitted, exact);
    if (has_room) entry.packed = packed;
  }
  Tensor decoded = backend_.allocate(DType::float32, exact.extent);
  backend_.decode(entry.fitted, packed, decoded);
  return decoded;
}

bool LastCoded::give_way() {
  const bool held_any = std::ranges::any_of(
      entries_, [](const auto& entry) { return static_cast<bool>(entry.second.packed); });
  entries_.clear();
  keeps_bytes_ = false;
  return held_any;
}

}  // namespace kvlens
