#include "gpu/kernels/device_codecs.h"

namespace kvlens::gpu {

template <typename Words>
std::pair<Words, DeviceCodecs::Memory> DeviceCodecs::sent(Words made) {
  const std::vector<uint32_t> on_host = std::move(made.words);
  return {made, upload_(std::as_bytes(std::span(on_host)))};
}

const float* DeviceCodecs::tables_of(const FittedCodec& codec) {
  if (codec.tables->empty()) return nullptr;
  const Memory& memory =
      tables_.of(codec.tables, [&] { return upload_(std::as_bytes(std::span(*codec.tables))); });
  return static_cast<const float*>(memory.get());
}

DeviceCodec DeviceCodecs::for_coding(const FittedCodec* codec) {
  if (codec == nullptr) return {};
  DeviceCodec own{codec->stages, tables_of(*codec)};
  if (!CodingWords::supports(*codec)) return own;
  const auto& [layout, words] =
      coding_.of(codec->transform_tables, [&] { return sent(CodingWords(*codec)); });
  const auto& [scale_byte, groups] = groups_.of(codec->tables, [&] {
    const TrellisGroups made(*codec);
    return std::pair(made.scale_byte, upload_(std::as_bytes(std::span(made.groups))));
  });
  own.coding = layout.tables(static_cast<const uint32_t*>(words.get()));
  own.coding.groups = static_cast<const TrellisGroups::Group*>(groups.get());
  own.coding.scale_byte = scale_byte;
  return own;
}

LoadedCodec DeviceCodecs::for_attention(const FittedCodec* codec) {
  if (codec == nullptr) return {};
  LoadedCodec own{codec->stages, tables_of(*codec)};
  if (!FoldedTrellis::supports(*codec, false)) return own;
  const auto& [layout, words] =
      folded_.of(codec->tables, [&] { return sent(FoldWords(FoldedTrellis(*codec))); });
  own.folded = layout.tables(*codec, static_cast<const uint32_t*>(words.get()));
  return own;
}

}  // namespace kvlens::gpu
