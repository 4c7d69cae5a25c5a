#pragma once

#include <QDialog>
#include <QFormLayout>
#include <QLineEdit>
#include <QSpinBox>

#include "core/workbench/parts/job.h"
#include "views/panels/needle_form.h"
#include "views/panels/token_box.h"
#include "views/widgets.h"

namespace kvlens {

/// What to measure in parts, and where.
struct SplitChoice {
  Job job;  ///< its kind, its parts and its options
  std::optional<int64_t> tokens;
  bool uses_slurm;
  std::vector<std::string> sbatch_options;
};

/// It keeps its settings, so that a job can be started again for its missing parts.
class SplitDialog : public QDialog {
  Q_OBJECT

 public:
  explicit SplitDialog(QWidget* parent);

  /// Names what the job will read. Another model or text resets the lengths.
  void offer(const ModelShape& shape, const Origin& origin);
  /// Throws `InputError` if a list cannot be read.
  SplitChoice choice() const;

 private:
  JobKind kind() const { return static_cast<JobKind>(kind_->currentData().toInt()); }
  bool uses_slurm() const { return place_->currentIndex() == 1; }
  void show_rows();
  void accept_if_valid();

  QFormLayout* form_ = new QFormLayout;
  QLabel* subject_ = named("split_subject", plain_label());
  QComboBox* kind_ = named("split_kind", new QComboBox);
  TokenBox* tokens_ = named("split_tokens", new TokenBox);
  NeedleForm* needles_ = named("split_needles", new NeedleForm);
  QSpinBox* prompts_ = named("split_prompts", new QSpinBox);
  TokenBox* reply_tokens_ = named("split_reply_tokens", new TokenBox);
  QSpinBox* parts_ = named("split_parts", new QSpinBox);
  QComboBox* place_ = named("split_place", new QComboBox);
  QLineEdit* sbatch_ = named("split_sbatch", new QLineEdit);
  Notice* error_notice_ = named("split_fault", new Notice(Notice::Tone::error));
};

}  // namespace kvlens
