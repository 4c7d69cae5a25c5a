#include "views/panels/layer_panel.h"

#include <QHeaderView>
#include <QScopedValueRollback>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/plan/preset/preset_edits.h"
#include "views/panels/layer_delegate.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr size_t kWarningsShown = 3;

QString as_paragraphs(std::span<const std::string> lines) { return text(joined(lines, "\n")); }

}  // namespace

LayerPanel::LayerPanel() {
  ignore_->setPlaceholderText(R"(0, -1, 10-12, re:.*layers\.5\.)");
  ignore_->setToolTip(
      "The layers that stay unquantized. Use indices, ranges, negative indices (from the end), "
      "re: patterns or sliding_window.");
  keep_first_->setPrefix("first ");
  keep_last_->setPrefix("last ");
  for (QSpinBox* keep : {keep_first_, keep_last_}) {
    keep->setSuffix({});
    keep->setToolTip(
        "These tokens stay unquantized in every layer. The last ones are counted back from each "
        "query.");
    connect(keep, &QSpinBox::valueChanged, this, [this] {
      Preset edited = preset_;
      edited.keep = {keep_first_->value(), keep_last_->value()};
      emit edit_requested(edited, "Change the unquantized tokens", true);
    });
  }
  table_->setModel(model_);
  table_->setRootIsDecorated(false);
  table_->setAllColumnsShowFocus(true);
  table_->setSelectionMode(QAbstractItemView::ExtendedSelection);
  table_->setItemDelegate(new LayerDelegate(table_));
  table_->sortByColumn(LayerTableModel::kLayer, Qt::AscendingOrder);
  table_->setSortingEnabled(true);
  table_->header()->setStretchLastSection(false);
  table_->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
  for (const int column : {LayerTableModel::kKey, LayerTableModel::kValue}) {
    table_->header()->setSectionResizeMode(column, QHeaderView::Stretch);
  }

  auto* ignore_label = new QLabel("&Ignore");
  ignore_label->setBuddy(ignore_);
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 6, 0, 0);
  column->addLayout(row_of({new QLabel("Unquantized tokens"), nullptr, keep_first_, keep_last_}));
  column->addLayout(row_of({ignore_label, ignore_}));
  column->addWidget(matches_);
  column->addWidget(error_notice_);
  column->addWidget(narrow_);
  column->addWidget(table_, 1);
  column->addWidget(warnings_);
  narrow_->hide();

  connect(ignore_, &QLineEdit::textEdited, this, &LayerPanel::apply_text);
  connect(narrow_, &QPushButton::clicked, this, &LayerPanel::narrow_patterns);
  connect(model_, &LayerTableModel::ignore_requested, this, [this](LayerIndex layer, bool ignored) {
    emit edit_requested(
        with_ignored(preset_, shape_, std::span(&layer, 1), ignored),
        QString(ignored ? "Ignore layer %1" : "Quantize layer %1").arg(to_int(layer)), false);
  });
  connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
          [this](const QModelIndex& row) {
            if (!row.isValid() || !model_->layer_at(row.row()).attends()) return;
            const Selection chosen = model_->layer_at(row.row()).chosen({});
            emit layer_chosen(chosen.slot, chosen.reader);
          });
  connect(table_->selectionModel(), &QItemSelectionModel::selectionChanged, this,
          &LayerPanel::highlight_changed);
}

void LayerPanel::present_preset(const Preset& preset, const ModelShape& shape) {
  preset_ = preset;
  shape_ = shape;
  if (!typing_) ignore_->setText(text(to_text(preset.ignore)));
  const QSignalBlocker quiet_first(keep_first_);
  const QSignalBlocker quiet_last(keep_last_);
  keep_first_->setValue(static_cast<int>(preset.keep.first));
  keep_last_->setValue(static_cast<int>(preset.keep.last));
  show_matches();
}

void LayerPanel::present_plan(const Plan& plan, const Deployment& deployment,
                              const Analysis* analysis, const Selection& selection,
                              bool can_measure) {
  model_->present(plan, deployment.context, analysis,
                  can_measure ? std::optional(selection.metric) : std::nullopt);
  if (const int row = model_->row_of(selection); table_->currentIndex().row() != row)
    table_->selectionModel()->setCurrentIndex(
        model_->index(row, 0), QItemSelectionModel::ClearAndSelect | QItemSelectionModel::Rows);

  const std::vector<std::string> all = analysis != nullptr
                                           ? analysis->warnings()
                                           : plan_warnings(plan, deployment.context, &deployment);
  QString shown = as_paragraphs(std::span(all).first(std::min(all.size(), kWarningsShown)));
  if (all.size() > kWarningsShown)
    shown += QString("\nHover to see %1 more.").arg(all.size() - kWarningsShown);
  warnings_->set_message(shown);
  warnings_->setToolTip(all.size() > kWarningsShown ? tooltip(as_paragraphs(all)) : "");
}

std::vector<LayerIndex> LayerPanel::highlighted_layers() const {
  std::set<LayerIndex> layers;
  for (const QModelIndex& row : table_->selectionModel()->selectedRows()) {
    // The rows are the last plan's, which may be of the model before.
    if (const CacheSlot slot = model_->layer_at(row.row()).slot; slot < shape_.layers.end_index())
      layers.insert(shape_.index_of(slot));
  }
  return {layers.begin(), layers.end()};
}

void LayerPanel::toggle_highlighted() {
  const std::vector<LayerIndex> layers = highlighted_layers();
  if (layers.empty()) return;
  const bool ignores = !std::ranges::includes(matches(preset_.ignore, shape_), layers);
  emit edit_requested(with_ignored(preset_, shape_, layers, ignores),
                      (ignores ? "Ignore " : "Quantize ") + text(layer_list(layers)), false);
}

void LayerPanel::apply_text() {
  Preset edited = preset_;
  try {
    edited.ignore = parse_layer_list(ignore_->text().toStdString());
    matches(edited.ignore, shape_);  // finds a pattern that runs away
  } catch (const InputError& error) {
    narrow_->hide();
    return error_notice_->set_message(
        QString("%1. The last valid list still applies.").arg(error.what()));
  }
  const QScopedValueRollback typing(typing_, true);
  emit edit_requested(edited, "Edit the ignore list", true);
  show_matches();
}

void LayerPanel::show_matches() {
  error_notice_->set_message({});
  const std::vector<LayerIndex> matched = matches(preset_.ignore, shape_);
  matches_->setText(matched.empty()
                        ? QString("No layer is ignored")
                        : QString("Ignores %1 of %2 %3: %4")
                              .arg(matched.size())
                              .arg(shape_.layers.size())
                              .arg(shape_.uncached_layers > 0 ? "layers with a cache" : "layers")
                              .arg(text(joined(as_ranges(matched)))));
  LayerList exact;
  for (const LayerSelector& selector : preset_.ignore) {
    if (const auto narrowed = selector.narrowed(shape_)) exact.push_back(*narrowed);
  }
  narrow_->setText("Use the exact pattern " + text(to_text(exact)).replace("&", "&&"));
  narrow_->setVisible(!exact.empty());
}

void LayerPanel::narrow_patterns() {
  Preset edited = preset_;
  for (LayerSelector& selector : edited.ignore)
    selector = selector.narrowed(shape_).value_or(selector);
  emit edit_requested(edited, "Use the exact pattern", false);
}

}  // namespace kvlens
