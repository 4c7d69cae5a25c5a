#include "views/panels/vllm_panel.h"

#include "core/base/error.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {

VllmPanel::VllmPanel() {
  preview_->setReadOnly(true);
  fork_->setToolTip("Stock vLLM does not know turboquant_k8v4_spec_nc");
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 0, 0, 0);
  column->addWidget(preview_, 1);
  column->addLayout(row_of({fork_, nullptr, export_}));
  connect(fork_, &QCheckBox::clicked, this, [this] { present(plan_); });
  connect(export_, &QPushButton::clicked, this, &VllmPanel::export_requested);
}

void VllmPanel::present(const Plan& plan) {
  plan_ = plan;
  fork_->setVisible(check_vllm(plan).needs_fork);
  QPalette colours = palette();
  try {
    preview_->setPlainText(text(vllm_yaml(plan, build())));
    export_->setEnabled(true);
  } catch (const InputError& refusal) {
    preview_->setPlainText(refusal.what());
    colours.setColor(QPalette::Base, theme::tint(palette(), theme::kWarning));
    export_->setEnabled(false);
  }
  preview_->setPalette(colours);
}

}  // namespace kvlens
