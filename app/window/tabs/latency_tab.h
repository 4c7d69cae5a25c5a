#pragma once

#include <QTabWidget>

#include "app/window/tabs/tab.h"
#include "views/results/estimate_view.h"
#include "views/results/latency_view.h"

namespace kvlens {

/// Two pages: times measured on this device, and estimates for any GPU.
class LatencyTab : public Tab {
 public:
  explicit LatencyTab(Session& session);

  QWidget* page() override { return pages_; }
  State refresh() override;
  void follow(const Loaded& loaded) override;
  bool shows_plans_with_fit_errors() const override { return estimates(); }
  int controls_height() const override;

 private:
  bool estimates() const { return pages_->currentWidget() == estimated_; }
  void offer_workloads();

  QTabWidget* pages_ = named("latency_pages", new QTabWidget);
  LatencyView* measured_ = new LatencyView;
  EstimateView* estimated_;
};

}  // namespace kvlens
