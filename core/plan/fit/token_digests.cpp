#include "core/plan/fit/token_digests.h"

#include <algorithm>

namespace kvlens {
namespace {

// FNV-1a, a token at a time. Saved presets rely on it.
constexpr uint64_t kOffsetBasis = 0xCBF29CE484222325;
constexpr uint64_t kPrime = 0x100000001B3;

/// Different texts often share a shorter start than this.
constexpr int64_t kShortestPrefix = 16;

}  // namespace

void TokenDigests::add(uint64_t token) {
  of_prefix_.push_back((of_prefix_.back() ^ token) * kPrime);
}

TokenDigests::TokenDigests(std::span<const int64_t> ids) : of_prefix_{kOffsetBasis} {
  for (const int64_t id : ids) add(id);
}

TextPrint TokenDigests::print() const {
  TextPrint print{std::ssize(of_prefix_) - 1, {of_prefix_.back()}};
  for (int64_t length = print.tokens / 2; length >= kShortestPrefix; length /= 2)
    print.digests.push_back(of_prefix_[length]);
  return print;
}

int64_t TokenDigests::tokens_seen_by(const Calibration& calibration) const {
  int64_t seen = 0;
  for (const TextPrint& text : calibration.texts) {
    // The longest start of the text that the capture has room for decides.
    size_t halvings = 0;
    while (text.tokens >> halvings >= std::ssize(of_prefix_)) ++halvings;
    if (halvings < text.digests.size() &&
        of_prefix_[text.tokens >> halvings] == text.digests[halvings]) {
      seen = std::max(seen, text.tokens);
    }
  }
  return seen;
}

}  // namespace kvlens
