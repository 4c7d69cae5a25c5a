#pragma once

// Why one query head's output error is what it is, and what would lower it.

#include "core/measure/errors/analyzer.h"

namespace kvlens {

/// One edit of a preset, with what it was measured to do.
struct Cure {
  std::string title;
  /// For the head's KV head; if it sets neither side, `keep` is for the whole plan.
  BySide<std::optional<Codec>> codecs{};
  Keep keep{};
  double output_nmse = 0;
  int64_t added_bytes = 0;  ///< to one sequence's cache, as encoded

  Preset applied_to(Preset preset, const ModelShape& shape, CacheSlot slot, int kv_head) const;
};

/// Means over the captured queries, of the exact attention.
struct AttentionShape {
  double top_weight = 0;
  double effective_tokens = 0;  ///< e to the mean entropy
  double first_share = 0;
  double recent_share = 0;  ///< of the last `kRecentTokens`
  /// The weight of the heaviest token, of the two heaviest, of the four, and so on.
  std::vector<double> cumulative{};

  static constexpr int64_t kRecentTokens = 32;
};

struct HeadDiagnosis {
  double output_nmse = 0;
  BySide<double> nmse{};          ///< of the keys and values themselves
  BySide<double> output_alone{};  ///< the output's nmse with only that side quantized
  double logit_noise = 0;         ///< the standard deviation of the error in a logit
  // Mean squares by channel of the keys.
  std::vector<double> query_energy{};
  std::vector<double> key_energy{};
  std::vector<double> key_error{};
  AttentionShape attention{};
  std::vector<Cure> cures{};  ///< the lowest error first
  int64_t cache_bytes = 0;    ///< of the plan, as `Cure::added_bytes` counts them

  /// Each channel's share of the logits' noise, if the channels' errors are independent.
  std::vector<double> noise_shares() const;
};

/// Under the plan's codecs, even if the layer is ignored. Sizes are at `context` tokens. Nothing if
/// the layer has no queries to judge by.
std::optional<HeadDiagnosis> diagnose_head(Analyzer& analyzer, Plan plan, CacheSlot slot, int head,
                                           int64_t context, const Progress& progress);

}  // namespace kvlens
