#include "views/panels/export_dialog.h"

#include <QHeaderView>
#include <QScreen>

#include "core/base/text.h"
#include "core/runtime/codec/codec_table.h"
#include "core/workbench/tables/error_tables.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

const std::array<std::string, 2> kComparedPlans{"This plan", "The nearest plan"};
constexpr const char* kErrorsHeading = "Measured on this capture";

QString quantization_of(const LayerPlan& layer) {
  if (!layer.quantized()) return "unquantized";
  QStringList parts{text(label_of(layer.codecs.key)), text(label_of(layer.codecs.value))};
  if (layer.arithmetic.is_lossy()) parts << "8-bit attention";
  parts.removeDuplicates();
  return parts.join(", ");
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
  column->addWidget(choice_);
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

void ExportDialog::present(const ExportChoice& choice, const Plan& plan,
                           const ExportPreview& preview) {
  const QString engine = text(choice.engine->title);
  choice_->present(choice, preview);
  show_preview(*files_, preview, *choice.engine);
  layers_->setHeaderLabels(
      {"Layer", "This plan", preview.result ? engine + " will run" : "Nearest plan"});
  show_layers(plan, preview.served);
  if (preview.result) {
    outcome_->setText(
        (text(preview.result->command) + "\n" + text(joined(preview.result->notes, "\n")))
            .trimmed());
  } else {
    outcome_->setText(preview.served
                          ? "This plan cannot be exported. The nearest plan that " + engine +
                                " can serve has " + text(summary_of(*preview.served)) + "."
                          : "This plan cannot be exported, and " + engine +
                                " can serve nothing close to it.");
  }
  errors_->set_table({.columns = {Column::of_text(kErrorsHeading)}, .rows = {{{"Measuring…"}}}});
  errors_->setVisible(preview.nearest.has_value());
  nearest_->setVisible(preview.nearest.has_value());
  write_->setEnabled(preview.result.has_value());
  error_notice_->set_message({});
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
}

void ExportDialog::present_errors(const Analysis* own, const Analysis& nearest) {
  std::vector analyses{nearest};
  if (own != nullptr) analyses.insert(analyses.begin(), *own);
  Table table = error_table(analyses, std::span(kComparedPlans).last(analyses.size()));
  table.columns.front().heading = kErrorsHeading;
  for (std::vector<Cell>& row : table.rows) row.front().preset.reset();  // neither is A or B
  table.caption = table.caption_and_notes();
  errors_->set_source(text(table.caption));
  errors_->set_table(std::move(table));
}

}  // namespace kvlens
