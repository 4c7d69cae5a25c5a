#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace kvlens {

enum class Rotation { none, hadamard };

/// How each vector is brought into the range of its code.
enum class ScaleRule {
  none,     ///< taken as it is
  norm,     ///< divided by its length, which is stored as fp16
  min_max,  ///< its range spans the code; step and minimum are stored as fp16
  abs_max,  ///< its largest magnitude meets the code's; the step is stored as fp32
};

/// The levels that a scaled value is rounded to.
enum class Code { none, integer, fp8_e4m3, lloyd_max };

inline constexpr std::array kRotations{Rotation::none, Rotation::hadamard};
inline constexpr std::array kScaleRules{ScaleRule::none, ScaleRule::norm, ScaleRule::min_max,
                                        ScaleRule::abs_max};
inline constexpr std::array kCodes{Code::none, Code::integer, Code::fp8_e4m3, Code::lloyd_max};

constexpr int kMaxSignSeed = 0x7FFFFFFF;
constexpr int kUnquantizedBits = 16;
constexpr int kMaxHeadDim = 1024;

/// One side's quantizer, as data. The stages run in the order of the fields.
struct Codec {
  std::optional<uint32_t> sign_seed{};  ///< flips channel signs before the rotation
  Rotation rotation = Rotation::none;
  ScaleRule scale = ScaleRule::none;
  Code code = Code::none;
  int bits = kUnquantizedBits;
  bool norm_correction = false;  ///< decoding restores the stored length

  bool is_lossy() const { return code != Code::none; }
  auto operator<=>(const Codec&) const = default;
};

/// What a code may be combined with. The first scale rule is its default.
struct CodeTraits {
  int min_bits;
  int max_bits;
  std::span<const ScaleRule> scales;
};
CodeTraits traits_of(Code code);

std::string_view name_of(Rotation rotation);
std::string_view name_of(ScaleRule scale);
std::string_view name_of(Code code);

/// Throws `InputError` unless the stages fit together.
void validate(const Codec& codec);

/// `codec` with the least change that makes the other stages fit its code.
Codec nearest_valid(Codec codec);

/// The size of one encoded vector: its codes, then its scale.
int vector_bytes(const Codec& codec, int dim);

/// The width of each Hadamard block: the largest power of two that divides `dim`, or 1 unrotated.
int rotation_block(const Codec& codec, int dim);

}  // namespace kvlens
