#pragma once

#include <memory>

#include "core/model/forward/model_request.h"
#include "core/model/torch/decoder_block.h"

namespace kvlens {

/// A model's blocks on a device. As many stay loaded as fit beside what its passes have reserved.
/// The others are loaded anew each time.
class ResidentBlocks {
 public:
  /// Keeps blocks out of some memory for as long as it lives.
  using Reservation = std::shared_ptr<const int64_t>;

  /// `room` is the bytes for blocks and reservations. `files` must outlive it.
  ResidentBlocks(const ModelFiles& files, at::TensorOptions options, int64_t room);

  std::shared_ptr<const DecoderBlock> operator[](LayerIndex index);
  /// Unloads the last blocks, if that is what it takes.
  [[nodiscard]] Reservation reserve(int64_t bytes);
  /// How many bytes of windows should go through each block together, where one takes `bytes`. None
  /// need to while all blocks stay.
  int64_t room_for_windows(int64_t bytes) const;

 private:
  int64_t unreserved() const;
  /// What a block that does not stay may take, with all its experts.
  int64_t streaming_room() const;
  int64_t resident_room() const { return unreserved() - streaming_room(); }

  const ModelFiles& files_;
  at::TensorOptions options_;
  int64_t room_;
  std::vector<std::weak_ptr<const int64_t>> reservations_;
  int64_t loaded_ = 0;
  ByLayer<int64_t> bytes_;
  ByLayer<std::shared_ptr<const DecoderBlock>> resident_;
};

}  // namespace kvlens
