#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/runtime/codec/codebook.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {

/// A lossy codec with everything frozen that a backend needs to run it on one layer's side.
/// Copies share their tables.
struct FittedCodec {
  /// Throws `InputError` if `fit` does not serve the codec at this site.
  FittedCodec(const Codec& codec, const Site& site, const Fit& fit = {});
  FittedCodec(const Codec& codec, int dim) : FittedCodec(codec, Site{dim}) {}

  /// For a view that starts at this head and token of the site.
  FittedCodec from(int head, int64_t token = 0) const;
  /// For a site whose RoPE turns the same pairs at other speeds.
  FittedCodec with_frequencies(std::span<const float> frequencies) const;

  /// One block along `dim`.
  Extent packed_extent(Extent plain) const {
    return {plain.heads, ceil_div<int64_t>(plain.tokens, stages.block_tokens), stages.block_bytes};
  }
  /// `count` numbers of a table; none if the codec lacks it.
  std::span<const float> table(TableOffset offset, int count) const;

  const VectorFormat& format() const { return stages.parts[0].format; }
  std::span<const float> signs() const { return table(stages.signs, stages.dim); }

  StagedFormat stages;
  std::shared_ptr<const std::vector<float>> tables;
  int fitted_heads = 0;                ///< how many heads the tables cover; 0 if any
  bool simple = false;                 ///< integers, E4M3 or Lloyd-Max with one scale a vector
  bool staged_only = false;            ///< lets tests hold the fused kernels to the stages
  const Codebook* codebook = nullptr;  ///< if the levels are Lloyd-Max's or ggml's
};

/// Nothing for a side with codec `none`.
using FittedCodecs = BySide<std::optional<FittedCodec>>;

}  // namespace kvlens
