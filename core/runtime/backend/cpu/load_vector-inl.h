// Highway compiles this file once for each instruction set, hence the toggling guard.
#if defined(KVLENS_LOAD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVLENS_LOAD_VECTOR_INL_H
#undef KVLENS_LOAD_VECTOR_INL_H
#else
#define KVLENS_LOAD_VECTOR_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "core/base/tensor.h"

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(kFloats));
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;

inline Floats splat(float value) { return hn::Set(kFloats, value); }
inline Floats load(const float* from) { return hn::LoadU(kFloats, from); }
inline void store(Floats values, float* to) { hn::StoreU(values, kFloats, to); }

/// Exp returns nonsense far below zero, where hidden tokens lie.
inline Floats exp_or_zero(Floats x) {
  const Floats floor = splat(-80);
  return hn::IfThenZeroElse(hn::Lt(x, floor), hn::Exp(kFloats, hn::Max(x, floor)));
}

/// Widens one token's vector to float, reading nothing beyond its end.
inline void load_vector(const TensorView& tensor, int64_t head, int64_t token, float* to) {
  const void* from = tensor.vector(head, token);
  const int64_t dim = tensor.extent.dim;
  int64_t channel = 0;
  const auto widen = [&]<typename Stored>(const Stored* stored) HWY_ATTR {
    const hn::Rebind<Stored, decltype(kFloats)> narrow;
    for (; channel + kLanes <= dim; channel += kLanes) {
      if constexpr (std::is_same_v<Stored, float>) {
        store(load(stored + channel), to + channel);
      } else {
        store(hn::PromoteTo(kFloats, hn::LoadU(narrow, stored + channel)), to + channel);
      }
    }
  };
  switch (tensor.dtype) {
    case DType::float16: widen(static_cast<const hwy::float16_t*>(from)); break;
    case DType::bfloat16: widen(static_cast<const hwy::bfloat16_t*>(from)); break;
    default: widen(static_cast<const float*>(from));
  }
  for (; channel < dim; ++channel) to[channel] = tensor.at(head, token, channel);
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
