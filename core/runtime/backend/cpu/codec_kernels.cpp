#include <algorithm>
#include <array>

#include "core/runtime/backend/cpu/kernels.h"
#include "core/runtime/codec/stages/bit_stream.h"
#include "core/runtime/codec/stages/vector_scale.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/runtime/backend/cpu/codec_kernels.cpp"
#include <hwy/foreach_target.h>
#include "core/runtime/backend/cpu/codes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {
namespace {

float sum_of_lanes(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }

/// Takes one vector at a time through a codec's stages. Channels beyond the head size, which fill
/// the last register, hold zero values and zero codes.
class Coder {
 public:
  explicit Coder(const FittedCodec& codec)
      : part_(codec.stages.parts[0]),
        rotation_(codec.stages.transforms.of<Rotate>()),
        dim_(part_.dim) {
    std::ranges::copy(codec.table(rotation_.signs, dim_), signs_.begin());
    if (part_.code == Code::lloyd_max) {
      std::ranges::copy(codec.codebook->centroids, level_of_code_.begin());
      std::ranges::copy(codec.codebook->boundaries, boundaries_.begin());
    }
  }

  /// Returns the vector's sum of squares.
  float read(const TensorView& tensor, int64_t head, int64_t token) {
    load_vector(tensor, head, token, values_.data());
    return sum_of_squares(values_.data());
  }

  void write(const TensorView& tensor, int64_t head, int64_t token) const {
    void* to = tensor.vector(head, token);
    const float* end = values_.data() + dim_;
    // One loop for each type, so that the compiler vectorises it.
    if (tensor.dtype == DType::float32) {
      std::copy(values_.data(), end, static_cast<float*>(to));
    } else if (tensor.dtype == DType::bfloat16) {
      for (int c = 0; c < dim_; ++c) static_cast<uint16_t*>(to)[c] = to_bfloat16(values_[c]);
    } else {
      std::transform(values_.data(), end, static_cast<uint16_t*>(to), to_float16);
    }
  }

  /// Rotates the values and finds their codes. Returns the packed scale.
  uint32_t quantize(float energy) {
    flip_signs();
    hadamard();
    const Scale scale = exact_scale(part_, stats(energy));
    const Floats offset = splat(scale.offset);
    const Floats divisor = splat(divisor_of(part_.scale, scale));
    const Floats reciprocal = splat(1 / scale.step);
    const bool multiplies = traits_of(part_.scale).multiplies;
    for (int c = 0; c < dim_; c += kLanes) {
      const Floats shifted = hn::Sub(load(&values_[c]), offset);
      const Ints codes =
          nearest_codes(multiplies ? hn::Mul(shifted, reciprocal) : hn::Div(shifted, divisor));
      hn::StoreU(hn::IfThenElseZero(hn::RebindMask(kInts, in_vector(c)), codes), kInts, &codes_[c]);
    }
    return pack_scale(part_.scale, scale);
  }

  /// The squared error of the codes. The rotation is orthogonal, so it need not be undone.
  float error(uint32_t packed_scale) {
    dequantize(packed_scale, decoded_.data());
    Floats sum = splat(0);
    for (int c = 0; c < dim_; c += kLanes) {
      const Floats difference = hn::Sub(load(&values_[c]), load(&decoded_[c]));
      sum = hn::MulAdd(difference, difference, sum);
    }
    return sum_of_lanes(sum);
  }

  /// Of FP8 with no scale, after `error`.
  void count_losses(HeadSums& sums) const {
    for (int c = 0; c < dim_; c += kLanes) {
      const Floats magnitude = hn::Abs(load(&values_[c]));
      const auto zero = hn::Eq(load(&decoded_[c]), splat(0));
      sums.clipped +=
          static_cast<double>(hn::CountTrue(kFloats, hn::Gt(magnitude, splat(kClipsE4m3))));
      sums.flushed +=
          static_cast<double>(hn::CountTrue(kFloats, hn::And(zero, hn::Gt(magnitude, splat(0)))));
    }
  }

  void pack(uint32_t packed_scale, uint8_t* to) const {
    for (int chunk = 0; chunk * kCodesPerChunk < dim_; ++chunk) {
      store_chunk(part_, chunk, &codes_[static_cast<size_t>(chunk) * kCodesPerChunk], to);
    }
    store_bytes(to + part_.scale_offset(0), packed_scale, part_.scales.bytes);
  }

  /// `spare_bytes` can be read after its codes.
  void decode(const uint8_t* from, int64_t spare_bytes) {
    const int bytes = code_bytes(dim_, part_.bits);
    for (int c = 0; c < dim_; c += kLanes) {
      const int first = c / kWindow * code_bytes(kWindow, part_.bits);
      // A window must not reach past the tensor, which this row may end.
      std::array<uint8_t, kWindow> last{};
      const bool fits = first + kWindow <= bytes + spare_bytes;
      if (!fits) std::copy(from + first, from + bytes, last.begin());
      hn::StoreU(unpacked(fits ? from + first : last.data(), part_.bits, c % kWindow), kInts,
                 &codes_[c]);
    }
    dequantize(load_bytes<uint32_t>(from + part_.scale_offset(0), part_.scales.bytes),
               values_.data());
    hadamard();
    flip_signs();
  }

 private:
  hn::Mask<decltype(kFloats)> in_vector(int channel) const {
    return hn::FirstN(kFloats, static_cast<size_t>(std::min(dim_ - channel, kLanes)));
  }

  float sum_of_squares(const float* values) const {
    Floats sum = splat(0);
    for (int c = 0; c < dim_; c += kLanes)
      sum = hn::MulAdd(load(values + c), load(values + c), sum);
    return sum_of_lanes(sum);
  }

  void flip_signs() {
    if (rotation_.signs == kNoTable) return;
    for (int c = 0; c < dim_; c += kLanes) {
      store(hn::Mul(load(&values_[c]), load(&signs_[c])), &values_[c]);
    }
  }

  /// Butterflies run from the shortest stride up, as on the GPU, so both round alike.
  void hadamard() {
    const int block = rotation_.parts[0].block;
    if (block == 1) return;
    int stride = 1;
    for (; stride < std::min(block, kLanes); stride *= 2) {
      const Ints lanes = hn::Iota(kInts, 0);
      const Ints bit = hn::Set(kInts, stride);
      const auto partner = hn::IndicesFromVec(kFloats, hn::Xor(lanes, bit));
      const Floats sign =
          hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(lanes, bit)), splat(-1), splat(1));
      for (int c = 0; c < dim_; c += kLanes) {
        const Floats own = load(&values_[c]);
        store(hn::MulAdd(own, sign, hn::TableLookupLanes(own, partner)), &values_[c]);
      }
    }
    for (; stride < block; stride *= 2) {
      for (int c = 0; c < dim_; c += kLanes) {
        if ((c & stride) != 0) continue;
        const Floats low = load(&values_[c]);
        const Floats high = load(&values_[c + stride]);
        store(hn::Add(low, high), &values_[c]);
        store(hn::Sub(low, high), &values_[c + stride]);
      }
    }
    for (int c = 0; c < dim_; c += kLanes) {
      store(hn::Mul(load(&values_[c]), splat(rotation_.parts[0].gain)), &values_[c]);
    }
  }

  VectorStats stats(float energy) const {
    if (!reads_range(part_.scale)) return {.sum_of_squares = energy};
    const Floats first = splat(values_[0]);
    Floats low = first;
    Floats high = first;
    for (int c = 0; c < dim_; c += kLanes) {
      const Floats values = hn::IfThenElse(in_vector(c), load(&values_[c]), first);
      low = hn::Min(low, values);
      high = hn::Max(high, values);
    }
    return {energy, hn::GetLane(hn::MinOfLanes(kFloats, low)),
            hn::GetLane(hn::MaxOfLanes(kFloats, high))};
  }

  /// Codes stay within their width whatever the input, since they index tables.
  Ints nearest_codes(Floats scaled) const {
    const Ints codes = part_.code == Code::lloyd_max
                           ? boundaries_reached(boundaries_.data(), part_.bits, scaled)
                       : part_.code == Code::fp8_e4m3 ? nearest_e4m3(scaled)
                                                      : nearest_integers(scaled);
    return hn::And(codes, hn::Set(kInts, (1 << part_.bits) - 1));
  }

  static Ints nearest_integers(Floats scaled) {
    return hn::ConvertTo(kInts, hn::Add(scaled, hn::CopySign(splat(0.5F), scaled)));
  }

  static Ints nearest_e4m3(Floats scaled) {
    const Floats magnitude = hn::Min(hn::Abs(scaled), splat(kLargestE4m3));
    const Ints bits = hn::BitCast(kInts, magnitude);
    const Ints odd = hn::And(hn::ShiftRight<20>(bits), hn::Set(kInts, 1));
    const Ints rounded = hn::ShiftRight<20>(hn::Add(hn::Add(bits, odd), hn::Set(kInts, 0x7FFFF)));
    const Ints normal = hn::Sub(rounded, hn::Set(kInts, (127 - 7) << 3));
    const Ints subnormal = hn::NearestInt(hn::Mul(magnitude, splat(0x1p9F)));
    const auto tiny = hn::RebindMask(kInts, hn::Lt(magnitude, splat(0x1p-6F)));
    const Ints sign = hn::And(hn::ShiftRight<24>(hn::BitCast(kInts, scaled)), hn::Set(kInts, 0x80));
    return hn::Or(sign, hn::IfThenElse(tiny, subnormal, normal));
  }

  static Floats e4m3_levels(Ints codes) {
    const Ints magnitude = hn::And(codes, splat_int(0x7F));
    const Floats normal =
        hn::BitCast(kFloats, hn::Add(hn::ShiftLeft<20>(magnitude), splat_int(120 << 23)));
    const Floats subnormal = hn::Mul(hn::ConvertTo(kFloats, magnitude), splat(0x1p-9F));
    const auto is_tiny = hn::RebindMask(kFloats, hn::Lt(magnitude, splat_int(8)));
    return hn::CopySign(hn::IfThenElse(is_tiny, subnormal, normal),
                        hn::BitCast(kFloats, hn::ShiftLeft<24>(codes)));
  }

  Floats levels_of(Ints codes) const {
    if (part_.code == Code::fp8_e4m3) return e4m3_levels(codes);
    if (part_.code == Code::lloyd_max)
      return look_up(level_of_code_.data(), 1 << part_.bits, codes);
    const Ints sign_bit = hn::Set(kInts, static_cast<int32_t>(-part_.lowest_level));
    return hn::ConvertTo(kFloats, hn::Sub(hn::Xor(codes, sign_bit), sign_bit));
  }

  void dequantize(uint32_t packed_scale, float* to) const {
    for (int c = 0; c < dim_; c += kLanes) {
      store(hn::IfThenElseZero(in_vector(c), levels_of(hn::LoadU(kInts, &codes_[c]))), to + c);
    }
    Scale scale = unpack_scale(part_.scale, packed_scale);
    if (part_.norm_correction) scale.step = corrected_step(scale.step, sum_of_squares(to));
    for (int c = 0; c < dim_; c += kLanes) {
      const Floats values = hn::MulAdd(load(to + c), splat(scale.step), splat(scale.offset));
      store(hn::IfThenElseZero(in_vector(c), values), to + c);
    }
  }

  template <typename Element>
  using Channels = std::array<Element, kMaxHeadDim>;

  alignas(64) Channels<float> values_{};
  alignas(64) Channels<float> decoded_{};
  alignas(64) Channels<float> signs_{};
  alignas(64) Channels<int32_t> codes_{};
  alignas(64) std::array<float, 256> level_of_code_{};
  alignas(64) std::array<float, 256> boundaries_{};
  const Part part_;
  const Rotate::Tables rotation_;
  const int dim_;
};

}  // namespace

void encode_slice(const FittedCodec& codec, const TensorView& from, const TensorView& to,
                  Slice slice) {
  Coder coder(codec);
  for (int64_t token = slice.tokens.begin; token < slice.tokens.end; ++token) {
    coder.pack(coder.quantize(coder.read(from, slice.head, token)), to.vector(slice.head, token));
  }
}

void decode_slice(const FittedCodec& codec, const TensorView& from, const TensorView& to,
                  Slice slice) {
  Coder coder(codec);
  for (int64_t token = slice.tokens.begin; token < slice.tokens.end; ++token) {
    coder.decode(from.vector(slice.head, token),
                 (from.extent.tokens - 1 - token) * from.token_stride);
    coder.write(to, slice.head, token);
  }
}

HeadSums sweep_slice(const FittedCodec& codec, const TensorView& tensor, Slice slice,
                     TokenRange quantized) {
  Coder coder(codec);
  HeadSums sums;
  for (int64_t token = slice.tokens.begin; token < slice.tokens.end; ++token) {
    const float energy = coder.read(tensor, slice.head, token);
    sums.energy += energy;
    if (!quantized.contains(token)) continue;
    sums.error += coder.error(coder.quantize(energy));
    if (codec.stages.fixed_scale) coder.count_losses(sums);
  }
  return sums;
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {

HWY_EXPORT(encode_slice);
HWY_EXPORT(decode_slice);
HWY_EXPORT(sweep_slice);

bool supports(const FittedCodec& codec) {
  static const Features supported{
      Features::transforms<Rotate>(),
      Rotation::hadamard,
      {Code::integer, Code::fp8_e4m3, Code::lloyd_max},
      {ScaleRule::none, ScaleRule::norm, ScaleRule::min_max, ScaleRule::abs_max},
      QuantizerFeature::norm_correction};
  return !codec.staged_only && supported.includes(codec.features);
}

void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to, Slice slice) {
  HWY_DYNAMIC_DISPATCH(encode_slice)(codec, from, to, slice);
}

void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to, Slice slice) {
  HWY_DYNAMIC_DISPATCH(decode_slice)(codec, from, to, slice);
}

HeadSums sweep(const FittedCodec& codec, const TensorView& tensor, Slice slice,
               TokenRange quantized) {
  return HWY_DYNAMIC_DISPATCH(sweep_slice)(codec, tensor, slice, quantized);
}

}  // namespace kvlens::cpu
#endif
