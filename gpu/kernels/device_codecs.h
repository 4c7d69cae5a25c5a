#pragma once

#include <functional>

#include "core/runtime/backend/by_codec.h"
#include "gpu/kernels/coding_tables.h"

namespace kvlens::gpu {

/// A fitted codec with its tables in device memory.
struct DeviceCodec {
  StagedFormat format;
  const float* tables = nullptr;
  CodingTables coding{};  ///< with a dim of 0 unless the trellis kernels run it
};

/// The same, as attention reads it.
struct LoadedCodec {
  StagedFormat format;
  const float* tables = nullptr;
  FoldTables folded{};  ///< with a block of 0 unless `FoldedTrellis` supports it
};

/// Makes each codec's tables and takes them to the device, at their first use. Where there is no
/// codec, the result has a dim of 0.
class DeviceCodecs {
 public:
  using Memory = std::shared_ptr<const void>;
  using Upload = std::function<Memory(std::span<const std::byte>)>;

  explicit DeviceCodecs(Upload upload) : upload_(std::move(upload)) {}

  DeviceCodec for_coding(const FittedCodec* codec);
  BySide<DeviceCodec> for_coding(BySide<const FittedCodec*> codecs) {
    return {for_coding(codecs.key), for_coding(codecs.value)};
  }
  LoadedCodec for_attention(const FittedCodec* codec);

 private:
  const float* tables_of(const FittedCodec& codec);
  template <typename Words>
  std::pair<Words, Memory> sent(Words made);

  Upload upload_;
  ByCodec<Memory> tables_;
  ByCodec<std::pair<CodingWords, Memory>> coding_;
  ByCodec<std::pair<int, Memory>> groups_;  // with the byte of the scale
  ByCodec<std::pair<FoldWords, Memory>> folded_;
};

}  // namespace kvlens::gpu
