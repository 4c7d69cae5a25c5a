#include "views/panels/export_dialog.h"

#include <QFileDialog>
#include <QHeaderView>
#include <QScreen>
#include <QScrollBar>

#include "core/base/text.h"
#include "core/workbench/tables/error_tables.h"
#include "core/workbench/tables/plan_tables.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

const std::array<std::string, 2> kComparedPlans{"This plan", "The nearest plan"};
constexpr const char* kErrorsHeading = "Measured on this capture";

QString quantization_of(const LayerPlan& layer) {
  if (!layer.quantized()) return "unquantized";
  QStringList parts{text(codec_label(layer, Side::key)), text(codec_label(layer, Side::value))};
  if (layer.arithmetic.is_lossy()) parts << "8-bit attention";
  parts.removeDuplicates();
  return parts.join(layer.has_head_overrides() ? "; " : ", ");
}

}  // namespace

ExportDialog::ExportDialog(QWidget* parent) : QDialog(parent) {
  setObjectName("export_dialog");
  setWindowTitle("Export");
  files_->setReadOnly(true);
  layers_->setRootIsDecorated(false);
  layers_->setSelectionMode(QAbstractItemView::NoSelection);
  layers_->setColumnCount(3);
  layers_->header()->setSectionResizeMode(QHeaderView::Stretch);
  layers_->header()->setSectionResizeMode(0, QHeaderView::ResizeToContents);
  nearest_->setToolTip("Replaces the active preset with the nearest plan. You can undo this.");
  auto* cancel = new QPushButton("Close");
  write_->setDefault(true);

  auto* column = new QVBoxLayout(this);
  set_up_file_fields();
  QHBoxLayout* target = row_of({choice_, new QLabel("Write to"), file_, server_, browse_});
  target->setStretch(2, 1);
  column->addLayout(target);
  QHBoxLayout* previews = row_of({layers_, files_});
  previews->setStretch(0, 2);
  previews->setStretch(1, 3);
  column->addLayout(previews, 1);
  column->addWidget(outcome_);
  column->addWidget(errors_);
  column->addWidget(error_notice_);
  column->addLayout(row_of({nullptr, nearest_, write_, cancel}));
  resize(QSize(200 * fontMetrics().averageCharWidth(), 42 * fontMetrics().height())
             .boundedTo(0.9 * screen()->availableSize()));
  connect(choice_, &ExportChoiceBar::chosen, this, &ExportDialog::chosen);
  connect(nearest_, &QPushButton::clicked, this, &ExportDialog::nearest_requested);
  connect(nearest_, &QPushButton::clicked, write_, qOverload<>(&QWidget::setFocus));
  connect(write_, &QPushButton::clicked, this, &ExportDialog::write_requested);
  connect(cancel, &QPushButton::clicked, this, &QDialog::reject);
}

void ExportDialog::set_up_file_fields() {
  file_->setPlaceholderText("a new file");
  file_->setClearButtonEnabled(true);
  browse_->setAutoDefault(false);
  browse_->setToolTip(wrapping_tooltip(
      "A config, launch script, compose file, manifest, unit or INI file. Only its KV settings and "
      "the sizes that you typed are changed, and you see the diff first."));
  server_->setPlaceholderText("Choose a server");
  server_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  server_->hide();
  connect(file_, &QLineEdit::textEdited, this, [this](const QString& file) {
    set_file(file, {});
    emit file_changed();
  });
  connect(layers_->verticalScrollBar(), &QScrollBar::rangeChanged, this,
          &ExportDialog::show_first_change, Qt::QueuedConnection);
  connect(server_, &QComboBox::activated, this, &ExportDialog::file_changed);
  connect(browse_, &QPushButton::clicked, this, [this] {
    const QString chosen = QFileDialog::getOpenFileName(this, "Choose a file to edit", file());
    if (chosen.isEmpty()) return;
    set_file(chosen, {});
    emit file_changed();
  });
}

void ExportDialog::set_file(const QString& file, const QString& server) {
  if (file_->text() != file) file_->setText(file);
  set_items(server_, server.isEmpty() ? QStringList() : QStringList(server),
            server.isEmpty() ? -1 : 0);
  server_->setVisible(!server.isEmpty());
}

void ExportDialog::present(const ExportChoice& choice, const Plan& plan,
                           std::shared_ptr<const ExportPreview> preview) {
  engine_ = choice.engine;
  preview_ = std::move(preview);
  choice_->present(choice, *preview_);
  layers_->setHeaderLabels(
      {"Layer", "This plan",
       preview_->result ? text(engine_->title) + " will run" : "Nearest plan"});
  show_layers(plan, preview_->served);
  errors_->set_table({.columns = {Column::of_text(kErrorsHeading)}, .rows = {{{"Measuring…"}}}});
  errors_->setVisible(preview_->nearest.has_value());
  nearest_->setVisible(preview_->nearest.has_value());
}

void ExportDialog::show_outcome(const Export& result) {
  outcome_->setText((text(result.commands()) + "\n" + text(joined(result.notes, "\n"))).trimmed());
}

void ExportDialog::present_new_file() {
  if (!preview_) return;
  const QString engine = text(engine_->title);
  show_preview(*files_, *preview_, *engine_);
  if (preview_->result) {
    show_outcome(*preview_->result);
  } else {
    outcome_->setText(preview_->served
                          ? "This plan cannot be exported. The nearest plan that " + engine +
                                " can serve has " + text(summary_of(*preview_->served)) + "."
                          : "This plan cannot be exported, and " + engine +
                                " can serve nothing close to it.");
  }
  write_->setText("Export…");
  enable_if(write_, preview_->result.has_value(),
            engine + " cannot serve this plan. The reasons are listed above.");
  error_notice_->set_message({});
}

void ExportDialog::present_draft(const ExportDraft& draft) {
  // The plan's own obstacles come before any of the file.
  if (!preview_ || (!draft.result && !preview_->result)) return present_new_file();
  if (!draft.servers.isEmpty()) {
    set_items(server_, draft.servers, -1);
    server_->show();
  }
  const Export result = draft.result.value_or(Export());
  show_files(*files_, result);
  show_outcome(result);
  const bool edits = std::ranges::any_of(
      result.files, [](const ExportFile& one) { return one.before.has_value(); });
  write_->setText(edits ? "Apply this diff" : "Export");
  const bool changes = std::ranges::any_of(
      result.files, [](const ExportFile& one) { return one.before != one.content; });
  enable_if(write_, changes,
            draft.result ? "The file already has these settings."
                         : "Nothing can be written to this file. The message above says why.");
  error_notice_->set_message(draft.refusal);
}

void ExportDialog::show_layers(const Plan& plan, const std::optional<Plan>& served) {
  layers_->clear();
  for (const CacheSlot slot : plan.layers.indices()) {
    auto* row =
        new QTreeWidgetItem(layers_, {QString::number(to_int(plan.layers[slot].shape.index)),
                                      quantization_of(plan.layers[slot]),
                                      served ? quantization_of(served->layers[slot]) : "–"});
    if (row->text(1) == row->text(2)) continue;
    row->setText(2, "≠ " + row->text(2));
    for (int column = 0; column < 3; ++column)
      row->setBackground(column, theme::translucent(theme::kWarning, 0.15));
  }
  show_first_change();
}

void ExportDialog::show_first_change() {
  layers_->scrollToItem(layers_->findItems("≠", Qt::MatchStartsWith, 2).value(0),
                        QAbstractItemView::PositionAtCenter);
}

void ExportDialog::present_errors(const Analysis* own, const Analysis& nearest,
                                  const Deployment& deployment) {
  std::vector analyses{nearest};
  if (own != nullptr) analyses.insert(analyses.begin(), *own);
  Table table = error_table(analyses, allocations_of(analyses, deployment),
                            std::span(kComparedPlans).last(analyses.size()), deployment);
  table.columns.front().heading = kErrorsHeading;
  for (std::vector<Cell>& row : table.rows) row.front().preset.reset();  // neither is A or B
  table.caption = table.caption_and_notes();
  errors_->set_source(text(table.caption));
  errors_->set_table(std::move(table));
}

}  // namespace kvlens
