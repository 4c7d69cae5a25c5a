#pragma once

#include <map>

#include "core/model/capture/capture.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// Brings a capture's layers to a backend's device. They stay there while that leaves room to
/// work; the others stream through. The capture and the backend must outlive it.
class LayerResidence {
 public:
  LayerResidence(const Capture& capture, Backend& backend);

  /// The layer on the device. One that streams is there for as long as the result lives.
  CapturedLayer fetch(size_t layer);
  /// Starts a layer's copy, so that it overlaps the work on the one before.
  void expect(size_t layer);
  /// Whether the layer is on the device for good.
  bool stays(size_t layer) const;
  /// Frees all that was copied, after the device has run out of memory. Returns if there was any.
  bool vacate();

 private:
  struct Transfer {
    size_t layer;
    BySide<std::future<Tensor>> cache;
    std::future<Tensor> queries;
  };

  void drop_coming();

  const Capture& capture_;
  Backend& backend_;
  int64_t working_room_ = 0;
  std::map<size_t, CapturedLayer> staying_;
  std::optional<std::pair<size_t, CapturedLayer>> passing_;
  std::optional<Transfer> coming_;
};

}  // namespace kvlens
