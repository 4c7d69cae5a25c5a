#pragma once

#include <algorithm>

#include "app/window/state/session.h"
#include "core/plan/preset/preset_library.h"
#include "core/workbench/display/format.h"
#include "views/wording.h"

namespace kvlens {

/// For a test that may have run before the presets were last changed.
struct TestedLabels {
  /// `results` has the unquantized cache's, and then one for each of `tested`.
  template <typename Result>
  TestedLabels(Session& session, const std::vector<Result>& results, std::span<const Preset> tested)
      : is_outdated(!std::ranges::equal(std::span(results).subspan(1), session.presets(),
                                        &Plan::acts_like, &Result::plan, &ResolvedPreset::plan)) {
    if (!is_outdated) labels = session.document().labels();
    for (size_t i = 0; is_outdated && i + 1 < results.size(); ++i) {
      labels << text(preset_label(i, i < tested.size() ? as_edited(tested[i], session.shape()).name
                                                       : results[i + 1].plan.name));
    }
  }

  bool is_outdated;
  QStringList labels;
};

}  // namespace kvlens
