#pragma once

// The tabs that show errors on the capture.

#include "app/window/tabs/tab.h"
#include "views/results/codebook_view.h"
#include "views/results/compare_view.h"
#include "views/results/error_view.h"
#include "views/results/head_view.h"
#include "views/results/rotation_view.h"
#include "views/results/scales_view.h"

namespace kvlens {

class ErrorTab : public ViewTab<ErrorView> {
 public:
  explicit ErrorTab(Session& session);
  State refresh() override;

 private:
  // The close-up arrives after the map, which is costly to draw twice.
  std::tuple<Answer<ErrorRequest>, Selection, QStringList, int> map_drawn_from_;
};

struct HeadTab : ViewTab<HeadView> {
  explicit HeadTab(Session& session);
  State refresh() override;
};

struct CompareTab : ViewTab<CompareView> {
  explicit CompareTab(Session& session);
  State refresh() override;
};

struct CodebookTab : ViewTab<CodebookView> {
  using ViewTab::ViewTab;
  State refresh() override;
};

struct RotationTab : ViewTab<RotationView> {
  using ViewTab::ViewTab;
  State refresh() override;
};

struct ScalesTab : ViewTab<ScalesView> {
  explicit ScalesTab(Session& session);
  State refresh() override;
  bool shows_plans_with_fit_errors() const override { return true; }
};

}  // namespace kvlens
