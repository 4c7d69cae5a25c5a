#pragma once

#include <map>

#include "core/base/layer_index.h"
#include "core/measure/errors/fit_use.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// All that a side's codes depend on, apart from the layer.
struct Coding {
  Codec codec;
  FitUse use;
  size_t saved_fit = 0;  ///< its digest
  int paired_channels = 0;

  auto operator<=>(const Coding&) const = default;
};

/// What each side of each layer was last coded with. An edit leaves one side as it was, and often
/// changes only the other's width.
class LastCoded {
 public:
  struct Place {
    CacheSlot slot;
    Side side;

    auto operator<=>(const Place&) const = default;
  };

  explicit LastCoded(Backend& backend) : backend_(backend) {}

  /// It becomes the last of its place.
  const FittedCodec& fitted(Place place, const Coding& coding, const Site& site, const Fit& fit);
  /// As `Backend::round_trip`, under the place's last codec. The general path is slow to encode, so
  /// its bytes are kept while they take a small share of the device's memory.
  Tensor round_trip(Place place, const TensorView& exact);
  /// Frees all, after the device has run out of memory, and keeps no bytes from then on. Returns if
  /// there were any.
  bool give_way();

 private:
  struct Entry {
    Coding coding;
    FittedCodec fitted;
    Tensor packed{};
  };

  Backend& backend_;
  std::map<Place, Entry> entries_;
  bool keeps_bytes_ = true;
};

}  // namespace kvlens
