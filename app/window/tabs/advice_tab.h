#pragma once

#include "app/window/tabs/tab.h"
#include "views/results/advice_view.h"

namespace kvlens {

/// Estimates follow the form at once. Measuring waits for a click.
class AdviceTab : public ViewTab<AdviceView> {
 public:
  static constexpr const char* kName = "advice";

  explicit AdviceTab(Session& session);

  State refresh() override;
  void follow(const Loaded& loaded) override;
  void start_unattended() override { advise(); }
  int controls_height() const override { return view().form().geometry().bottom() + 2; }
  bool shows_plans_with_fit_errors() const override { return true; }

 private:
  AdviceRequest request() const;
  /// Today's plan stays the same preset as others come and go. An imported config takes its place.
  void follow_presets();
  /// The best that is known for the request; perhaps null.
  Answer<AdviceRequest> advice_for(const AdviceRequest& asked, AdviceView::State& state);
  ExportRequest config_request(const Candidate& best) const;
  void advise();
  void compare();

  Answer<AdviceRequest> shown_;
  std::optional<AdviceRequest> running_;
  Answer<AdviceRequest> so_far_;  // of that one
  std::optional<std::pair<AdviceQuestion, QString>> refusal_;
  std::optional<ServerSetup> server_;
  std::vector<int> offered_;  // the ids of the form's presets
  bool was_gguf_ = false;
};

}  // namespace kvlens
