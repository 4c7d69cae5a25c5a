#pragma once

#include "app/window/tabs/tab.h"
#include "views/results/replies_view.h"

namespace kvlens {

/// Generating waits for a click.
class RepliesTab : public ViewTab<RepliesView> {
 public:
  explicit RepliesTab(Session& session);

  State refresh() override;
  void follow(const Loaded& loaded) override;
  void start_unattended() override;

 private:
  RepliesRequest request() const;
  void generate();
};

}  // namespace kvlens
