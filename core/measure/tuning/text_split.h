#pragma once

#include "core/measure/calibration/fit_text.h"

namespace kvlens {

/// A corpus is cut in three, so that no plan is judged on the tokens that chose it. The cuts are
/// between documents, if there are enough of those.
struct TextSplit {
  static constexpr int kParts = 3;

  TokenRange trials;
  TokenRange refinement;
  TokenRange held_out;
  bool is_cut_short = false;  ///< the trials have fewer tokens than were asked for

  /// For trials of `tokens`, and at least `held_out` to judge on. It takes fewer if the corpus is
  /// short, and gives nothing if it is too short. No part goes past `end`, a document's start.
  static std::optional<TextSplit> of(const Corpus& corpus, int64_t tokens, int64_t held_out = 0,
                                     int64_t end = kMaxTokens);
  /// The scored tokens that such a split can use.
  static int64_t most_tokens(int64_t tokens, int64_t held_out = 0);
};

/// A tuned preset keeps its calibration, so that must come from no part of the split. If the split
/// leaves no documents for it, the split is made again before the last ones.
FitText fit_text_beside(TextSplit& split, const Corpus& corpus, int64_t tokens,
                        const ModelFiles& model);

}  // namespace kvlens
