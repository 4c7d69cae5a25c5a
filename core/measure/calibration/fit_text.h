#pragma once

#include "core/model/forward/model_request.h"

namespace kvlens {

/// What codecs are fitted on, where a preset has no saved calibration.
struct FitText {
  std::string name;
  std::vector<std::vector<int64_t>> documents{};
  TokenRange taken{};  ///< of the judged corpus, if it is part of that
};

/// The model-written sample, unless the corpus runs into that sooner than into the anthology.
FitText built_in_fit_text(const Corpus& corpus, const ModelFiles& model);

/// For plans that are judged on a corpus's tokens before `judged_end`. It is the first there is of:
/// the user's tokens after those; the last quarter of the judged documents; a model-written text;
/// and, for a model that cannot read text, the corpus's `spare` first tokens.
FitText fit_text_for(const Corpus& corpus, int64_t judged_end, int64_t spare,
                     const ModelFiles& model);

}  // namespace kvlens
