#include "core/runtime/codec/fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvlens {
namespace {

constexpr auto kArrays = std::to_array<FitArray>({
    {"mean", &Fit::mean,
     [](const Codec& codec, int heads, int dim) { return codec.centre ? heads * dim : 0; }},
    {"channel_scale", &Fit::channel_scale,
     [](const Codec& codec, int heads, int dim) { return codec.balance ? heads * dim : 0; }},
    {"channel_order", &Fit::channel_order,
     [](const Codec& codec, int heads, int dim) { return codec.split > 0 ? heads * dim : 0; }},
    {"scale", &Fit::scale, scale_count},
    {"zero_point", &Fit::zero_point,
     [](const Codec& codec, int heads, int dim) {
       return codec.zero_point ? scale_count(codec, heads, dim) : 0;
     }},
    {"codebook", &Fit::codebook,
     [](const Codec& codec, int, int) {
       return codec.code == Code::k_means ? 1 << codec.bits : 0;
     }},
});

std::string_view bytes_of(const std::vector<float>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)};
}

bool names_each_channel_once(std::vector<float> order, int dim) {
  std::vector<float> channels(dim);
  std::iota(channels.begin(), channels.end(), 0.0F);
  for (auto head = order.begin(); head != order.end(); head += dim) {
    std::sort(head, head + dim);
    if (!std::equal(channels.begin(), channels.end(), head)) return false;
  }
  return true;
}

}  // namespace

size_t Fit::digest() const {
  size_t digest = 0;
  for (const FitArray& array : kArrays) {
    digest = digest * 31 + std::hash<std::string_view>()(bytes_of(this->*array.member));
  }
  return digest;
}

bool Fit::operator==(const Fit& other) const {
  return std::ranges::all_of(kArrays, [&](const FitArray& array) {
    return bytes_of(this->*array.member) == bytes_of(other.*array.member);
  });
}

int scale_count(const Codec& codec, int heads, int dim) {
  if (!codec.observes_range()) return 0;
  return codec.per == Per::tensor ? 1 : codec.per == Per::head ? heads : heads * dim;
}

std::span<const FitArray> fit_arrays() { return kArrays; }

std::optional<std::string> fit_fault(const Fit& fit, const Codec& codec, int heads, int dim) {
  for (const FitArray& array : kArrays) {
    const std::vector<float>& numbers = fit.*array.member;
    if (const int size = array.size(codec, heads, dim); std::ssize(numbers) != size) {
      return numbers.empty()
                 ? fmt::format("{} is missing", array.key)
                 : fmt::format("{} has {} numbers, not {}", array.key, numbers.size(), size);
    }
    const bool divides = array.member == &Fit::scale || array.member == &Fit::channel_scale;
    for (const float number : numbers) {
      if (!std::isfinite(number)) return fmt::format("{} is not finite", array.key);
      if (divides && number < 0) return fmt::format("{} is negative", array.key);
      if (divides && !std::isnormal(number)) return fmt::format("{} is zero", array.key);
    }
  }
  if (!std::ranges::is_sorted(fit.codebook)) return "codebook does not ascend";
  if (!names_each_channel_once(fit.channel_order, dim)) {
    return "channel_order does not name each channel once";
  }
  return std::nullopt;
}

}  // namespace kvlens
