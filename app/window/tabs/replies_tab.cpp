#include "app/window/tabs/replies_tab.h"

#include "app/window/tabs/tested_labels.h"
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
  const TestedLabels tested(session(), replies->result.by_plan, replies->presets);
  view().present(session().subject(), {replies, &replies->result}, tested.labels,
                 tested.is_outdated, is_running);
  return State::live;
}

}  // namespace kvlens
