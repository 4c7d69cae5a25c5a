#include "views/panels/export_dialog.h"

#include <QHeaderView>
#include <QScreen>

#include "core/base/text.h"
#include "core/runtime/codec/codec_table.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

QString doing_of(const LayerPlan& layer) {
  if (!layer.quantized()) return "unquantized";
  QStringList parts{text(label_of(layer.codecs.key)), text(label_of(layer.codecs.value))};
  if (layer.arithmetic.is_lossy()) parts << "8-bit attention";
  parts.removeDuplicates();
  return parts.join(", ");
}

FigureTable::Row errors_of(const QString& title, const Analysis& analysis) {
  const double bits = footprint(analysis.plan, analysis.tokens).bits_per_value();
  FigureTable::Row row{{title}, {QString::number(bits, 'f', 2), bits}};
  for (const Metric metric : kMetrics)
    row.push_back({number(analysis.mean(metric).value_or(qQNaN())), 0});
  return row;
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
  nearest_->setToolTip("Changes the active preset, in one step that can be undone");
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
  column->addWidget(fault_);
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
      {"Layer", "This plan", preview.result ? engine + " will do" : "The nearest in " + engine});
  show_layers(plan, preview.served);
  if (preview.result) {
    outcome_->setText(
        (text(preview.result->command) + "\n" + text(joined(preview.result->notes, "\n")))
            .trimmed());
  } else {
    outcome_->setText(preview.served
                          ? "Nothing can be written. The nearest plan that " + engine +
                                " can serve has " + text(summary_of(*preview.served)) + "."
                          : "Nothing can be written, and there is no nearer plan to offer.");
  }
  errors_->set_rows({{{"Measuring…"}, {}, {}, {}, {}, {}}});
  errors_->setVisible(preview.nearest.has_value());
  nearest_->setVisible(preview.nearest.has_value());
  write_->setEnabled(preview.result.has_value());
  fault_->set_message({});
}

void ExportDialog::show_layers(const Plan& plan, const std::optional<Plan>& served) {
  layers_->clear();
  for (size_t i = 0; i < plan.layers.size(); ++i) {
    auto* row = new QTreeWidgetItem(
        layers_, {QString::number(plan.layers[i].shape.index), doing_of(plan.layers[i]),
                  served ? doing_of(served->layers[i]) : "–"});
    if (row->text(1) == row->text(2)) continue;
    row->setText(2, "≠ " + row->text(2));
    for (int column = 0; column < 3; ++column)
      row->setBackground(column, theme::translucent(theme::kWarning, 0.15));
  }
}

void ExportDialog::present_errors(const Analysis* own, const Analysis& nearest) {
  std::vector<FigureTable::Row> rows;
  if (own != nullptr) rows.push_back(errors_of("This plan", *own));
  rows.push_back(errors_of("The nearest plan", nearest));
  errors_->set_rows(rows);
  errors_->set_source("Measured by " + text(nearest.device) + ".");
  errors_->setToolTip(tooltip(
      ("Means over all layers and heads.\n" + text(joined(nearest.fit_notes(), "\n"))).trimmed()));
}

}  // namespace kvlens
