#include "views/panels/preset_picker.h"

#include <QAbstractItemView>
#include <QCompleter>
#include <QFileInfo>
#include <QHash>
#include <QLineEdit>
#include <QPainter>
#include <QSortFilterProxyModel>
#include <QStyledItemDelegate>

#include "core/deploy/engines/registry.h"
#include "core/plan/preset/preset_library.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kPresetsShown = 12;
constexpr int kLettersOfADescription = 84;
constexpr int kRowIndent = 14;
constexpr int kRowPadding = 3;

QString family_title(const QString& folder) {
  static const QHash<QString, QString> titles{
      {"", "No quantization"}, {"lens", "KV Lens's own"},        {"static", "Static scales"},
      {"fp4", "FP4 formats"},  {"research", "Research methods"}, {"attention", "8-bit attention"}};
  return titles.value(folder, capitalized(folder));
}

/// Headings are drawn rather than being rows, so the keys and a search never land on one.
class PresetDelegate : public QStyledItemDelegate {
 public:
  using QStyledItemDelegate::QStyledItemDelegate;

  QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
    const QFontMetrics& metrics = option.fontMetrics;
    const int width = kLettersOfADescription * metrics.averageCharWidth();
    const QRect description = metrics.boundingRect(
        0, 0, width, 0, Qt::TextWordWrap, index.data(PresetPicker::kDescriptionRole).toString());
    return {width + kRowIndent + kRowPadding, heading_height(option, index) + metrics.height() +
                                                  description.height() + 2 * kRowPadding};
  }

  void paint(QPainter* painter, const QStyleOptionViewItem& option,
             const QModelIndex& index) const override {
    const QRect row = option.rect.adjusted(0, heading_height(option, index), 0, 0);
    const bool is_selected = option.state.testFlag(QStyle::State_Selected);
    const QColor ink =
        option.palette.color(is_selected ? QPalette::HighlightedText : QPalette::Text);
    painter->save();
    if (is_selected) painter->fillRect(row, option.palette.highlight());
    const QRect words = row.adjusted(kRowIndent, kRowPadding, -kRowPadding, 0);
    painter->setFont(option.font);
    painter->setPen(ink);
    painter->drawText(words, Qt::AlignTop, index.data().toString());
    painter->setPen(theme::translucent(ink, is_selected ? 0.9 : 0.65));
    painter->drawText(words.adjusted(0, option.fontMetrics.height(), 0, 0), Qt::TextWordWrap,
                      index.data(PresetPicker::kDescriptionRole).toString());
    // Each row names its group too, as the heading may have scrolled out of view.
    painter->drawText(words.adjusted(0, 0, -kRowPadding, 0), Qt::AlignRight,
                      index.data(PresetPicker::kGroupRole).toString());
    if (row != option.rect) paint_heading(*painter, option, index);
    painter->restore();
  }

 private:
  static int heading_height(const QStyleOptionViewItem& option, const QModelIndex& index) {
    const bool is_first = index.data(PresetPicker::kGroupRole) !=
                          index.siblingAtRow(index.row() - 1).data(PresetPicker::kGroupRole);
    return is_first ? option.fontMetrics.height() + 2 * kRowPadding : 0;
  }

  static void paint_heading(QPainter& painter, const QStyleOptionViewItem& option,
                            const QModelIndex& index) {
    QRect heading = option.rect;
    heading.setHeight(heading_height(option, index));
    QFont bold = option.font;
    bold.setBold(true);
    painter.fillRect(heading, option.palette.window());
    painter.setFont(bold);
    painter.setPen(option.palette.color(QPalette::WindowText));
    painter.drawText(heading.adjusted(2 * kRowPadding, 0, 0, 0), Qt::AlignVCenter,
                     index.data(PresetPicker::kGroupRole).toString());
  }
};

class PresetSearch : public QSortFilterProxyModel {
 public:
  using QSortFilterProxyModel::QSortFilterProxyModel;

  void look_for(const QString& typed) {
    words_ = typed.split(' ', Qt::SkipEmptyParts);
    invalidate();
  }

 protected:
  bool filterAcceptsRow(int row, const QModelIndex& parent) const override {
    QString all;
    for (const int role :
         {int{Qt::DisplayRole}, PresetPicker::kGroupRole, PresetPicker::kDescriptionRole})
      all += sourceModel()->index(row, 0, parent).data(role).toString() + ' ';
    return std::ranges::all_of(
        words_, [&](const QString& word) { return all.contains(word, Qt::CaseInsensitive); });
  }

 private:
  QStringList words_;
};

/// Offers every row of its model, which has done the searching.
class SearchCompleter : public QCompleter {
 public:
  using QCompleter::QCompleter;
  QStringList splitPath(const QString& /*typed*/) const override { return {QString()}; }
};

}  // namespace

std::vector<PresetGroup> preset_groups() {
  std::vector<PresetGroup> groups;
  const std::span<const Preset> presets = builtin_presets();
  for (size_t i = 0; i < presets.size(); ++i) {
    const Engine* engine = find_engine(presets[i].target);
    const QString title =
        engine != nullptr ? text(engine->title) : family_title(text(family_of_builtin(i)));
    const auto found = std::ranges::find(groups, title, &PresetGroup::title);
    (found == groups.end() ? groups.emplace_back(PresetGroup{title, {}}) : *found)
        .members.push_back(i);
  }
  return groups;
}

PresetPicker::PresetPicker() : TypedBox(4) {
  for (const auto& [title, members] : preset_groups()) {
    for (const size_t member : members) {
      const Preset& builtin = builtin_presets()[member];
      addItem(text(builtin.name));
      setItemData(count() - 1, title, kGroupRole);
      setItemData(count() - 1, text(builtin.description), kDescriptionRole);
    }
  }
  setMaxVisibleItems(kPresetsShown);
  setItemDelegate(new PresetDelegate(this));
  lineEdit()->setPlaceholderText("Search the built-ins…");

  auto* search = new PresetSearch(this);
  search->setSourceModel(model());
  auto* completer = new SearchCompleter(search, this);
  completer->setMaxVisibleItems(kPresetsShown);
  setCompleter(completer);
  QAbstractItemView* matches = completer->popup();
  matches->setItemDelegate(new PresetDelegate(matches));
  // The line edit emits this before it shows the matches.
  connect(lineEdit(), &QLineEdit::textEdited, search,
          [this, search, matches](const QString& typed) {
            search->look_for(typed);
            matches->setMinimumWidth(list_width());
          });
}

std::optional<QString> PresetPicker::meaning_of(const QString& typed) const {
  const QAbstractItemModel& matches = *completer()->model();
  if (matches.rowCount() == 0 || preset_named(typed.toStdString()) || QFileInfo(typed).isFile())
    return typed;
  if (matches.rowCount() > 1) return std::nullopt;
  return matches.index(0, 0).data().toString();
}

}  // namespace kvlens
