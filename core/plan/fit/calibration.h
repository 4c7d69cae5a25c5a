#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/plan/fit/model_identity.h"
#include "core/runtime/codec/fit.h"

namespace kvlens {

/// Where a side's frozen numbers come from.
enum class FitOrigin {
  none,     ///< the codec has none
  assumed,  ///< a scale of 1
  loaded,
  calibrated,
  capture,  ///< fitted on the earlier part of the capture that is being judged
};
inline constexpr auto kFitOriginNames =
    std::to_array<std::string_view>({"dynamic", "default", "loaded", "calibrated", "capture"});
constexpr std::string_view name_of(FitOrigin of) {
  return kFitOriginNames[static_cast<size_t>(of)];
}

/// Enough of a calibration text to know it again, but not to restore it; see `TextOverlap`.
struct TextFingerprint {
  static constexpr int kNgramBytes = 6;

  int64_t tokens = 0;
  std::vector<uint64_t> digests;   ///< of all its tokens, of the first half, the first quarter, ...
  std::vector<uint64_t> ngrams{};  ///< 48-bit hashes, in order; empty in presets of version 0.1

  auto operator<=>(const TextFingerprint&) const = default;
};

/// The fits that a preset saves for one codec on one side.
struct Calibration {
  Side side = Side::key;
  Codec codec;
  FitOrigin origin = FitOrigin::loaded;
  ModelIdentity model{};
  std::string source{};  ///< the texts or the checkpoint, for people
  std::vector<TextFingerprint> texts{};
  std::map<LayerIndex, Fit> layers{};

  bool operator==(const Calibration&) const = default;
};

/// Calibrations can be large, so presets and plans share them. These compare by content.
struct SharedCalibration : std::shared_ptr<const Calibration> {
  SharedCalibration() = default;
  explicit SharedCalibration(Calibration calibration)
      : shared_ptr(std::make_shared<const Calibration>(std::move(calibration))) {
    std::map<LayerIndex, size_t> digests;
    for (const auto& [layer, fit] : get()->layers) digests[layer] = fit.digest();
    digests_ = std::make_shared<const std::map<LayerIndex, size_t>>(std::move(digests));
  }

  /// That of a layer's fit, without reading it again.
  size_t digest_of(LayerIndex layer) const { return digests_->at(layer); }

  bool operator==(const SharedCalibration& other) const {
    return get() == other.get() || (get() != nullptr && other.get() != nullptr && **this == *other);
  }

 private:
  std::shared_ptr<const std::map<LayerIndex, size_t>> digests_;
};

/// One that was made for this codec or, failing that, for the same codec at another width. With a
/// `layer`, it must have a fit for that. Null if there is none.
inline SharedCalibration find_calibration(std::span<const SharedCalibration> all, Side side,
                                          const Codec& codec,
                                          std::optional<LayerIndex> layer = {}) {
  SharedCalibration found;
  for (const SharedCalibration& calibration : all) {
    if (calibration->side != side || (layer && !calibration->layers.contains(*layer))) continue;
    if (calibration->codec == codec) return calibration;
    if (!found && fitted_like(calibration->codec) == fitted_like(codec)) found = calibration;
  }
  return found;
}

}  // namespace kvlens
