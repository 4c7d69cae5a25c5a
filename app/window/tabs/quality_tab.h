#pragma once

#include "app/window/tabs/tab.h"
#include "views/results/quality_view.h"

namespace kvlens {

/// KL is measured as soon as the tab is open. The needle test waits for a click.
class QualityTab : public ViewTab<QualityView> {
 public:
  explicit QualityTab(Session& session);

  State refresh() override;
  void follow(const Loaded& loaded) override;

 private:
  /// Nothing, and a `problem`, if the form cannot be read.
  std::optional<NeedleRequest> needle_request(QString& problem) const;
  void find_needles();
  void show_needles();
};

}  // namespace kvlens
