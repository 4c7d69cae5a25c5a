#pragma once

#include <map>
#include <mutex>

#include "core/base/token_ranges.h"
#include "core/plan/fit/calibration.h"

namespace kvlens {

// FNV-1a, an item at a time. Saved presets and studies rely on it.
constexpr uint64_t kFnvOffsetBasis = 0xCBF29CE484222325;
constexpr uint64_t fnv1a(uint64_t digest, uint64_t item) { return (digest ^ item) * 0x100000001B3; }

/// Finds where a text overlaps those that a preset was calibrated on.
///
/// A `TextFingerprint` holds hashes of some of its text's n-grams, chosen by winnowing: the least
/// of every `kWindow` in a row, and the first and the last. So any run of `kSureRun` tokens that
/// two texts share is found, and no run of under `kNgram` is, except at the start of a very short
/// text. A capture with no token ids is known by its first layer's values instead.
class TextOverlap {
 public:
  static constexpr int64_t kNgram = 32;
  static constexpr int64_t kWindow = 16;
  static constexpr int64_t kSureRun = kNgram + kWindow - 1;

  explicit TextOverlap(std::span<const int64_t> ids) : ids_(ids.begin(), ids.end()) {}

  TextFingerprint fingerprint() const;
  /// The tokens that may have been fitted on, as ascending ranges. A range may reach `kWindow` - 1
  /// tokens beyond the shared run, and takes in any gap of under `kNgram` before it. Any thread may
  /// call this.
  std::vector<TokenRange> seen_by(std::span<const TextFingerprint> texts) const;

 private:
  struct Found {
    std::mutex mutex;
    std::map<TextFingerprint, std::vector<TokenRange>> by_text;
  };

  std::vector<int64_t> ids_;
  std::shared_ptr<Found> found_ = std::make_shared<Found>();  // every layer asks the same
};

}  // namespace kvlens
