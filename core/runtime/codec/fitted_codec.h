#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/runtime/codec/codebook.h"
#include "core/runtime/codec/features.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {

using SharedTables = std::shared_ptr<const std::vector<float>>;

/// A lossy codec with everything frozen that a backend needs to run it on one layer's side.
/// Copies share their tables.
struct FittedCodec {
  /// Throws `InputError` if `fit` does not serve the codec at this site.
  FittedCodec(const Codec& codec, const Site& site, const Fit& fit = {});
  FittedCodec(const Codec& codec, int dim) : FittedCodec(codec, Site{dim}) {}

  /// Only good for `cpu::transformed`, since its quantizer is a placeholder.
  static FittedCodec of_transforms(const Transforms& transforms, const Site& site, const Fit& fit);

  /// For a codec that is `fitted_like` this one's, with the same site and fit. It saves making the
  /// transforms' tables again, which for a basis takes longer than a GPU takes to run it.
  FittedCodec with_width(const Codec& codec, const Site& site, const Fit& fit) const;
  /// For a view that starts at this head and token of the site.
  FittedCodec from(int head, int64_t token = 0) const;
  /// For a site whose RoPE has the same pairs and other frequencies.
  FittedCodec with_frequencies(std::span<const float> frequencies) const;

  /// Whether its tables serve a tensor with this many heads.
  bool covers(int64_t heads) const {
    return fitted_heads == 0 || stages.first_head + heads <= fitted_heads;
  }
  /// One block along `dim`.
  Extent packed_extent(Extent plain) const {
    return {plain.heads, ceil_div<int64_t>(plain.tokens, stages.block.tokens), stages.block.bytes};
  }
  /// `count` numbers of a table; none if the codec lacks it.
  std::span<const float> table(TableOffset offset, int count) const;

  StagedFormat stages;
  SharedTables tables;
  SharedTables transform_tables;       ///< what `tables` start with; the same at every width
  Features features;                   ///< what a kernel must support to run it
  int fitted_heads = 0;                ///< how many heads the tables cover; 0 if any
  bool staged_only = false;            ///< forces the general path, for tests to compare with
  const Codebook* codebook = nullptr;  ///< if the levels are Lloyd-Max's or ggml's

 private:
  FittedCodec() = default;
  void lay_out(const Codec& codec, const Site& site, const Fit& fit);
  void add_transforms(const Codec& codec, const Site& site, const Fit& fit);
  void add_quantizer(const Codec& codec, const Site& site, const Fit& fit);
};

/// Nothing for a side with codec `none`.
using FittedCodecs = BySide<std::optional<FittedCodec>>;

}  // namespace kvlens
