#include "core/runtime/codec/fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

template <typename Transform>
void add_arrays_of(std::vector<FitArray>& arrays) {
  for (const TransformArray& array : Transform::arrays()) {
    const auto size = [size = array.size](const Codec& codec, int heads, int dim) {
      return codec.transforms.has<Transform>() ? size(heads, dim) : 0;
    };
    arrays.push_back({array.key, array.member, size, array.check});
  }
}

std::vector<FitArray> all_arrays() {
  std::vector<FitArray> arrays;
  Transforms().for_each([&]<typename Transform>(const Transform&) {
    if constexpr (FittedTransform<Transform>) add_arrays_of<Transform>(arrays);
  });
  arrays.push_back({"scale", &Fit::scale, scale_count, check_divisors});
  arrays.push_back({"zero_point", &Fit::zero_point, [](const Codec& codec, int heads, int dim) {
                      return codec.zero_point ? scale_count(codec, heads, dim) : 0;
                    }});
  arrays.push_back({"codebook", &Fit::codebook,
                    [](const Codec& codec, int, int) {
                      return codec.code == Code::k_means ? 1 << codec.bits : 0;
                    },
                    [](const std::vector<float>& levels, int) {
                      return std::ranges::is_sorted(levels) ? nullptr : "is not in ascending order";
                    }});
  return arrays;
}

std::string_view bytes_of(const std::vector<float>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)};
}

}  // namespace

size_t Fit::digest() const {
  size_t digest = 0;
  for (const FitArray& array : fit_arrays()) {
    digest = digest * 31 + std::hash<std::string_view>()(bytes_of(this->*array.member));
  }
  return digest;
}

bool Fit::operator==(const Fit& other) const {
  return std::ranges::all_of(fit_arrays(), [&](const FitArray& array) {
    return bytes_of(this->*array.member) == bytes_of(other.*array.member);
  });
}

int scale_count(const Codec& codec, int heads, int dim) {
  if (!codec.observes_range()) return 0;
  return codec.per == Per::tensor ? 1 : codec.per == Per::head ? heads : heads * dim;
}

std::span<const FitArray> fit_arrays() {
  static const std::vector<FitArray> arrays = all_arrays();
  return arrays;
}

std::optional<std::string> fit_error(const Fit& fit, const Codec& codec, int heads, int dim) {
  for (const FitArray& array : fit_arrays()) {
    const std::vector<float>& numbers = fit.*array.member;
    if (const int64_t size = array.size(codec, heads, dim); std::ssize(numbers) != size) {
      return numbers.empty()
                 ? fmt::format("{} is missing", array.key)
                 : fmt::format("{} has {} numbers, not {}", array.key, numbers.size(), size);
    }
    if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); }))
      return fmt::format("{} is not finite", array.key);
    if (const char* fault = array.check == nullptr ? nullptr : array.check(numbers, dim))
      return fmt::format("{} {}", array.key, fault);
  }
  return std::nullopt;
}

}  // namespace kvlens
