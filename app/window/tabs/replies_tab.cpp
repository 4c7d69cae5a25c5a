#include "app/window/tabs/replies_tab.h"

#include <algorithm>

#include "core/workbench/deploying.h"
#include "views/wording.h"

namespace kvlens {

RepliesTab::RepliesTab(Session& session) : ViewTab(session) {
  connect(&view(), &ModelView::weights_requested, this, &Tab::weights_requested);
  connect(&view(), &RepliesView::run_requested, this, &RepliesTab::generate);
}

void RepliesTab::follow(const Loaded& loaded) {
  view().ask_for_weights(workbench().has_weights() ? "" : text(workbench().shape().name),
                         loaded.study().results.replies != nullptr);
}

RepliesRequest RepliesTab::request() const {
  return {{},
          session().presets(),
          quality_window(session().deployment(), workbench().shape()),
          view().prompts(),
          view().most_tokens()};
}

void RepliesTab::start_unattended() {
  if (workbench().has_weights()) generate();
}

void RepliesTab::generate() {
  if (!workbench().has_weights()) return emit weights_requested();
  session().start(Jobs::Kind::replies,
                  [asked = request()](Workbench& workbench, const Progress& progress) {
                    workbench.run(asked, progress);
                  });
}

Tab::State RepliesTab::refresh() {
  const bool is_running = session().jobs().is_running(Jobs::Kind::replies);
  Answer<RepliesRequest> replies = workbench().find(request());
  if (!replies) replies = workbench().latest_replies();
  if (!replies) {
    view().present(session().subject(), nullptr, {}, false, is_running);
    return State::live;
  }
  const auto plans = std::span(replies->result.by_plan).subspan(1);
  const bool is_current = std::ranges::equal(plans, session().presets(), &Plan::acts_like,
                                             &PlanReplies::plan, &ResolvedPreset::plan);
  QStringList labels;
  for (const PlanReplies& own : plans) labels << text(preset_label(labels.size(), own.plan.name));
  view().present(session().subject(), {replies, &replies->result},
                 is_current ? session().document().labels() : labels, !is_current, is_running);
  return State::live;
}

}  // namespace kvlens
