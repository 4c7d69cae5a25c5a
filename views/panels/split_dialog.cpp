#include "views/panels/split_dialog.h"

#include <QDialogButtonBox>
#include <QProcess>
#include <algorithm>

#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kFirstParts = 8;
constexpr int kFirstSplitTokens = 256 * 1024;
constexpr int kFirstSplitPrompts = 256;

}  // namespace

SplitDialog::SplitDialog(QWidget* parent) : QDialog(parent) {
  setWindowTitle("Split a job");
  using enum JobKind;
  for (const auto& [kind, title] : {std::pair{evaluate, "KL divergence and perplexity"},
                                    {needle, "The needle test"},
                                    {replies, "Replies"},
                                    {sensitivity, "Each head's share of the KL"},
                                    {calibrate, "A calibration of the active preset"}})
    kind_->addItem(title, static_cast<int>(kind));
  tokens_->setMinimum(1);
  tokens_->setValue(kFirstSplitTokens);
  prompts_->setRange(1, kMostPrompts);
  prompts_->setValue(kFirstSplitPrompts);
  reply_tokens_->setRange(0, kMostReplyTokens);
  reply_tokens_->setSpecialValueText("the default length");
  parts_->setRange(1, kMostParts);
  parts_->setValue(kFirstParts);
  parts_->setToolTip("Each part loads the model once. If one fails, only that one runs again.");
  place_->addItems({"This machine, one part on each GPU", "Slurm, as a job array"});
  sbatch_->setPlaceholderText("--partition=gpu --time=2:00:00 --cpus-per-task=8");

  form_->addRow("Measure", kind_);
  form_->addRow("Read at most", tokens_);
  form_->addRow(needles_);
  form_->addRow("Prompts", prompts_);
  form_->addRow("Longest reply", reply_tokens_);
  form_->addRow("Parts", parts_);
  form_->addRow("Run on", place_);
  form_->addRow("Options for sbatch", sbatch_);
  auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
  named("start_split", buttons->addButton("Start…", QDialogButtonBox::AcceptRole))
      ->setToolTip("Choose the study to write. The parts are kept in a folder beside it.");
  auto* column = new QVBoxLayout(this);
  column->addWidget(subject_);
  column->addLayout(form_);
  column->addWidget(error_notice_);
  column->addStretch();
  column->addWidget(buttons);
  setMinimumWidth(110 * fontMetrics().averageCharWidth());
  show_rows();

  for (const QComboBox* box : {kind_, place_})
    connect(box, &QComboBox::currentIndexChanged, this, &SplitDialog::show_rows);
  connect(buttons, &QDialogButtonBox::accepted, this, &SplitDialog::accept_if_valid);
  connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
}

void SplitDialog::show_rows() {
  using enum JobKind;
  form_->setRowVisible(tokens_, kind() != needle && kind() != replies);
  form_->setRowVisible(needles_, kind() == needle);
  form_->setRowVisible(prompts_, kind() == replies);
  form_->setRowVisible(reply_tokens_, kind() == replies);
  form_->setRowVisible(sbatch_, uses_slurm());
  error_notice_->set_message({});
}

void SplitDialog::offer(const ModelShape& shape, const Origin& origin) {
  QString subject =
      QString(
          "%1 reads %2 with the presets and the deployment of the window. The work is split by "
          "document, and the result is a study.")
          .arg(text(shape.name), text(origin.text_name));
  if (std::ranges::any_of(origin.request.texts, &TextFile::is_cut))
    subject += " Only the start of that text was loaded. The command line can read all of it.";
  if (subject == subject_->text()) return;
  subject_->setText(subject);
  needles_->offer(default_needle_length(shape, Device::cuda));
}

SplitChoice SplitDialog::choice() const {
  SplitChoice choice{{.kind = kind(), .parts = parts_->value()},
                     {},
                     uses_slurm(),
                     utf8_strings(QProcess::splitCommand(sbatch_->text()))};
  if (kind() == JobKind::needle) {
    choice.job.grid = needles_->grid();
  } else if (kind() == JobKind::replies) {
    choice.job.prompts = prompts_->value();
    choice.job.reply_tokens = reply_tokens_->count();
  } else {
    choice.tokens = tokens_->value();
  }
  return choice;
}

void SplitDialog::accept_if_valid() {
  try {
    choice();
    accept();
  } catch (const InputError& error) {
    error_notice_->set_message(error.what());
  }
}

}  // namespace kvlens
