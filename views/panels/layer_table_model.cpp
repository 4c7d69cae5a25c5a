#include "views/panels/layer_table_model.h"

#include <QGuiApplication>
#include <QPalette>
#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/text.h"
#include "core/workbench/tables/plan_tables.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

int64_t compressed_entries(const LayerShape& layer, int64_t tokens) {
  const int ratio = layer.sparse ? layer.sparse->compress_ratio : 0;
  return ratio > 0 ? tokens / ratio : 0;
}

/// "128 + 8k" for a window and its compressed entries.
QString held_text(const LayerShape& layer, int64_t tokens) {
  const int64_t entries = compressed_entries(layer, tokens);
  return in_kibi(held_tokens(layer, tokens).size()) + (entries > 0 ? " + " + in_kibi(entries) : "");
}

}  // namespace

void LayerTableModel::present(const Plan& plan, int64_t tokens, const Analysis* analysis,
                              std::optional<Metric> metric) {
  const LayerStack stack(plan);
  std::map<LayerIndex, Row> next;
  largest_error_ = 0;
  for (const StackLayer& layer : stack.rows()) {
    const double error =
        analysis != nullptr && metric
            ? layer.errors_in(analysis->if_quantized[layer.slot]).overall(*metric).value_or(qQNaN())
            : qQNaN();
    if (std::isfinite(error)) largest_error_ = std::max(largest_error_, error);
    next.emplace(layer.index, Row{layer, error});
  }
  // A reset would drop the view's selection and scroll position.
  const bool same_rows =
      next.size() == rows_.size() &&
      std::ranges::all_of(rows_, [&](const Row& row) { return next.contains(row.layer.index); });
  if (!same_rows) beginResetModel();
  plan_ = plan;
  is_uniform_ = stack.is_uniform();
  tokens_ = tokens;
  metric_ = metric;
  if (same_rows) {
    for (Row& row : rows_) row = next.at(row.layer.index);
    emit dataChanged(index(0, 0), index(rowCount({}) - 1, kColumnCount - 1));
    emit headerDataChanged(Qt::Horizontal, kKey, kError);
  } else {
    rows_.clear();
    for (const auto& [layer, row] : next) rows_.push_back(row);
    endResetModel();
  }
  // Rows that are sorted by their errors stay where they are while those are being measured.
  if (sort_column_ != kError || analysis != nullptr || !metric) sort_rows();
}

void LayerTableModel::sort(int column, Qt::SortOrder order) {
  sort_column_ = column;
  sort_order_ = order;
  sort_rows();
}

std::optional<LayerTableModel::SortKey> LayerTableModel::sort_key(int row) const {
  const auto& [shown, error] = rows_[row];
  if (sort_column_ == kLayer) return static_cast<double>(to_int(shown.index));
  if (sort_column_ == kError && metric_)
    return std::isnan(error) ? std::nullopt : std::optional<SortKey>(error);
  if (sort_column_ == kBytes && bytes_at(row) > 0) return static_cast<double>(bytes_at(row));
  if (!shown.has_cache()) return std::nullopt;
  if (sort_column_ != kError) return text_at(row, sort_column_);
  const LayerShape& shape = plan_.layers[shown.slot].shape;
  return static_cast<double>(held_tokens(shape, tokens_).size() +
                             compressed_entries(shape, tokens_));
}

std::vector<int> LayerTableModel::sorted_rows() const {
  std::vector<int> order;
  std::vector<std::optional<SortKey>> keys;
  for (int row = 0; row < rowCount({}); ++row) {
    order.push_back(row);
    keys.push_back(sort_key(row));
  }
  std::ranges::sort(order, [&](int a, int b) {
    if (keys[a] == keys[b]) return layer_at(a).index < layer_at(b).index;
    if (!keys[a] || !keys[b]) return keys[a].has_value();
    return sort_order_ == Qt::AscendingOrder ? *keys[a] < *keys[b] : *keys[b] < *keys[a];
  });
  return order;
}

void LayerTableModel::sort_rows() {
  const std::vector<int> order = sorted_rows();
  if (std::ranges::is_sorted(order)) return;
  emit layoutAboutToBeChanged({}, VerticalSortHint);
  const std::vector<Row> before = rows_;
  for (size_t row = 0; row < order.size(); ++row) rows_[row] = before[order[row]];
  // The view's selection follows its layers through these.
  const QModelIndexList all_held = persistentIndexList();
  QModelIndexList moved;
  for (const QModelIndex& held : all_held) {
    const auto row = static_cast<int>(std::ranges::find(order, held.row()) - order.begin());
    moved << index(row, held.column());
  }
  changePersistentIndexList(all_held, moved);
  emit layoutChanged({}, VerticalSortHint);
}

int LayerTableModel::row_of(const Selection& selection) const {
  const int reader = selection.reader_in(plan_.layers[selection.slot].shape);
  const auto found = std::ranges::find_if(rows_, [&](const Row& row) {
    const StackLayer& layer = row.layer;
    return layer.attends() && layer.slot == selection.slot && layer.reader == reader;
  });
  return static_cast<int>(found - rows_.begin());
}

int LayerTableModel::rowCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : static_cast<int>(rows_.size());
}

int LayerTableModel::columnCount(const QModelIndex& parent) const {
  return parent.isValid() ? 0 : kColumnCount;
}

int64_t LayerTableModel::bytes_at(int row) const {
  const StackLayer& shown = layer_at(row);
  return shown.has_cache() ? footprint(plan_.layers[shown.slot], plan_.keep, tokens_).bytes
                           : shown.state_bytes;
}

QString LayerTableModel::text_at(int row, int column) const {
  const StackLayer& shown = layer_at(row);
  if (column == kLayer) return text(shown.label());
  if (!shown.has_cache()) {
    if (column == kError && !std::isnan(rows_[row].error))
      return text(number_text(rows_[row].error));
    return column == kBytes && shown.state_bytes > 0 ? text(byte_size(shown.state_bytes)) : "";
  }
  const LayerPlan& layer = plan_.layers[shown.slot];
  switch (column) {
    case kKey: return text(codec_label(layer, Side::key));
    case kValue: return text(codec_label(layer, Side::value));
    case kError:
      return metric_ ? text(number_text(rows_[row].error)) : held_text(layer.shape, tokens_);
    default: return text(byte_size(bytes_at(row)));
  }
}

QString LayerTableModel::kind_at(int row) const {
  const StackLayer& shown = layer_at(row);
  const LayerShape& shape = plan_.layers[shown.slot].shape;
  if (shown.has_cache() && !shape.readers.empty())
    return text("Also read by " + joined(as_ranges(reader_indices(shape))));
  return !shown.has_cache() || shape.attention.is_chunked || shape.sparse ? text(shown.title) : "";
}

QString LayerTableModel::tooltip_at(int row) const {
  const StackLayer& shown = layer_at(row);
  if (!shown.attends()) return text(shown.details);
  const LayerPlan& layer = plan_.layers[shown.slot];
  QStringList lines{text(shown.is_reader() ? layer.shape.readers[shown.reader - 1].module_name
                                           : layer.shape.module_name),
                    text(heads_text(layer.shape)), text(shown.details)};
  for (const Side side : kSides)
    lines << title_of(side, layer.shape) + ": " + text(codec_label(layer, side));
  if (layer.arithmetic.is_lossy()) lines << "Attention uses 8-bit arithmetic.";
  if (metric_ && is_attention(*metric_) && !layer.shape.readers.empty()) {
    lines << (shown.is_reader() ? "The error is for this layer's own queries."
                                : "The error covers the queries of every layer that reads it.");
  }
  if (layer.ignored && metric_)
    lines << "This layer is ignored. The error is what quantizing it would cause.";
  lines.removeAll("");
  return lines.join('\n');
}

QVariant LayerTableModel::data(const QModelIndex& index, int role) const {
  const int row = index.row();
  const StackLayer& shown = layer_at(row);
  const bool is_ignored = plan_.layers[shown.slot].ignored;
  const double error = rows_[row].error;
  switch (role) {
    case Qt::DisplayRole: return text_at(row, index.column());
    case Qt::AccessibleDescriptionRole: return text(shown.title);
    case Qt::CheckStateRole:
      return index.column() == kLayer && shown.attends()
                 ? QVariant(is_ignored ? Qt::Unchecked : Qt::Checked)
                 : QVariant();
    case Qt::TextAlignmentRole:
      return static_cast<int>(Qt::AlignVCenter |
                              (index.column() >= kError ? Qt::AlignRight : Qt::AlignLeft));
    case Qt::ForegroundRole:
      return !shown.has_cache() || (is_ignored && index.column() != kBytes)
                 ? QVariant(QGuiApplication::palette().placeholderText())
                 : QVariant();
    case Qt::ToolTipRole: return tooltip(tooltip_at(row));
    case kBarRole: return std::isinf(error) ? 1.0 : error > 0 ? error / largest_error_ : 0.0;
    case kKindRole: return kind_at(row);
    case kColourRole: return is_uniform_ ? QVariant() : theme::resolved(shown.colour);
    default: return {};
  }
}

QVariant LayerTableModel::headerData(int section, Qt::Orientation orientation, int role) const {
  if (orientation != Qt::Horizontal) return {};
  const LayerShape shape = plan_.layers.empty() ? LayerShape() : plan_.layers.front().shape;
  if (role == Qt::DisplayRole) {
    return QStringList{"Layer", title_of(Side::key, shape), title_of(Side::value, shape),
                       metric_ ? title_of(*metric_, shape) : "Tokens cached", "Size"}[section];
  }
  if (role != Qt::ToolTipRole) return {};
  return QStringList{
      "Checked layers are quantized", "The key codec", "The value codec",
      metric_ ? explanation_of(*metric_) + (is_output_kl(*metric_)
                                                ? ". It is summed over the heads."
                                                : ". It is measured, and averaged over the heads.")
              : "A sliding or chunked layer caches at most its window. Compressed entries follow a "
                "plus sign.",
      QString("The layer's encoded cache at the deployment's context of %1 tokens, with its "
              "scales. An engine may allocate more. For recurrent layers, it is their state.")
          .arg(tokens_)}[section];
}

Qt::ItemFlags LayerTableModel::flags(const QModelIndex& index) const {
  if (!index.isValid() || !layer_at(index.row()).attends()) return Qt::NoItemFlags;
  return QAbstractTableModel::flags(index).setFlag(Qt::ItemIsUserCheckable,
                                                   index.column() == kLayer);
}

bool LayerTableModel::setData(const QModelIndex& index, const QVariant& value, int role) {
  if (role != Qt::CheckStateRole || !flags(index).testFlag(Qt::ItemIsUserCheckable)) return false;
  emit ignore_requested(plan_.layers[layer_at(index.row()).slot].shape.index,
                        value.toInt() == Qt::Unchecked);
  return true;
}

}  // namespace kvlens
