#include "app/window/tabs/advice_tab.h"
#include "app/window/tabs/capture_tabs.h"
#include "app/window/tabs/latency_tab.h"
#include "app/window/tabs/quality_tab.h"
#include "app/window/tabs/replies_tab.h"
#include "app/window/tabs/serving_tab.h"
#include "app/window/tabs/tune_tab.h"

namespace kvlens {
namespace {

template <typename Kind>
Tab* make(Session& session) {
  return new Kind(session);
}

}  // namespace

std::span<const TabType> tab_types() {
  using enum TabType::Needs;
  static constexpr auto kTypes = std::to_array<TabType>({
      {AdviceTab::kName, "Which plan to serve for your goal, and its config", shape,
       make<AdviceTab>},
      {"error", "Which layers and heads have the most error", results, make<ErrorTab>},
      {"compare", "The presets side by side", results, make<CompareTab>},
      {"codebook", "How the codec's levels fit the selected head", tensors, make<CodebookTab>},
      {"rotation", "What a rotation does to the selected head", tensors, make<RotationTab>},
      {"latency", "The times of KV Lens's own kernels, measured on this machine", shape,
       make<LatencyTab>},
      {"quality", "How the presets change the model's output", results, make<QualityTab>},
      {"tune", "Search for the best plan within a budget", results, make<TuneTab>},
      {"scales", "Where static scales come from, and what they clip", results, make<ScalesTab>},
      {ServingTab::kName, "What fits in the deployment, and how fast its engine runs", shape,
       make<ServingTab>},
      {"replies", "Each preset's replies to your prompts, beside the unquantized model's", results,
       make<RepliesTab>},
      {"head", "Why the selected head loses, and what would cure it", tensors, make<HeadTab>},
  });
  return kTypes;
}

}  // namespace kvlens
