#pragma once

#include <QCheckBox>
#include <QPlainTextEdit>

#include "core/engines/vllm.h"
#include "views/widgets.h"

namespace kvlens {

/// The file that vLLM would get for the active plan, or why there can be none.
class VllmPanel : public QWidget {
  Q_OBJECT

 public:
  VllmPanel();

  void present(const Plan& plan);
  VllmBuild build() const { return fork_->isChecked() ? VllmBuild::spec_fork : VllmBuild::stock; }

 signals:
  void export_requested();

 private:
  Plan plan_;
  QPlainTextEdit* preview_ = named("vllm_yaml", code_box());
  QCheckBox* fork_ = named("vllm_fork", new QCheckBox("Export for the fork"));
  QPushButton* export_ = named("export_vllm", new QPushButton("Export…"));
};

}  // namespace kvlens
