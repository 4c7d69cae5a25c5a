#include "core/model/torch/resident_blocks.h"

#include <algorithm>
#include <numeric>

namespace kvlens {

ResidentBlocks::ResidentBlocks(const ModelFiles& files, at::TensorOptions options, int64_t room)
    : files_(files),
      options_(options),
      room_(room),
      bytes_(files.checkpoint.layers.size()),
      resident_(bytes_.size()) {
  for (const LayerIndex index : bytes_.indices()) {
    files.checkpoint.layers[index].for_each_linear(
        [&](const LinearWeights& linear) { bytes_[index] += device_bytes(linear, options); });
  }
}

int64_t ResidentBlocks::unreserved() const {
  int64_t bytes = room_;
  for (const std::weak_ptr<const int64_t>& reservation : reservations_) {
    if (const Reservation held = reservation.lock()) bytes -= *held;
  }
  return std::max<int64_t>(bytes, 0);
}

int64_t ResidentBlocks::streaming_room() const {
  const int64_t free = unreserved();
  if (std::reduce(bytes_.begin(), bytes_.end()) <= free) return 0;
  return std::min(*std::ranges::max_element(bytes_), free / 4);
}

int64_t ResidentBlocks::room_for_windows(int64_t bytes) const {
  const int64_t free = unreserved();
  if (std::reduce(bytes_.begin(), bytes_.end()) + bytes <= free) return 0;
  // If it can, this leaves `streaming_room` for a whole block.
  const int64_t spare = free - 4 * *std::ranges::max_element(bytes_);
  return spare > 0 ? std::min(spare, free / 2) : free / 2;
}

std::shared_ptr<const DecoderBlock> ResidentBlocks::operator[](LayerIndex index) {
  if (resident_[index]) return resident_[index];
  const WithAutograd weights;
  const bool stays = loaded_ + bytes_[index] <= resident_room();
  auto block =
      std::make_shared<const DecoderBlock>(files_.config, index, files_.checkpoint.layers[index],
                                           options_, stays || bytes_[index] <= streaming_room());
  if (stays) {
    loaded_ += bytes_[index];
    resident_[index] = block;
  }
  return block;
}

ResidentBlocks::Reservation ResidentBlocks::reserve(int64_t bytes) {
  Reservation reservation = std::make_shared<const int64_t>(bytes);
  std::erase_if(reservations_, [](const auto& old) { return old.expired(); });
  reservations_.emplace_back(reservation);
  const int64_t room = resident_room();
  for (int place = static_cast<int>(resident_.size()) - 1; place >= 0 && loaded_ > room; --place) {
    const LayerIndex index{place};
    if (std::exchange(resident_[index], nullptr)) loaded_ -= bytes_[index];
  }
  return reservation;
}

}  // namespace kvlens
