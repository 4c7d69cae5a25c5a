#include "views/widgets.h"

#include <QFontDatabase>
#include <QHeaderView>
#include <QTextBlock>
#include <QToolButton>

#include "views/theme.h"

namespace kvlens {
namespace {

class FigureItem : public QTableWidgetItem {
 public:
  explicit FigureItem(const FigureTable::Cell& cell)
      : QTableWidgetItem(cell.text), value_(cell.value) {
    setTextAlignment(Qt::AlignVCenter | (value_ ? Qt::AlignRight : Qt::AlignLeft));
    if (cell.preset) setIcon(theme::swatch(*cell.preset));
  }

  bool operator<(const QTableWidgetItem& other) const override {
    return value_ ? value_ < static_cast<const FigureItem&>(other).value_ : text() < other.text();
  }

 private:
  std::optional<double> value_;
};

}  // namespace

QLabel* plain_label(const QString& content) {
  auto* label = new QLabel;
  label->setTextFormat(Qt::PlainText);
  label->setText(content);
  label->setWordWrap(true);
  label->setTextInteractionFlags(Qt::TextSelectableByMouse);
  label->setMinimumWidth(1);  // a long path must not widen the window
  return label;
}

QHBoxLayout* row_of(std::initializer_list<QWidget*> widgets) {
  auto* row = new QHBoxLayout;
  row->setSpacing(6);
  for (QWidget* widget : widgets) {
    if (widget != nullptr) {
      row->addWidget(widget);
    } else {
      row->addStretch();
    }
  }
  return row;
}

void set_items(QComboBox* box, const QStringList& items, int current) {
  QStringList present;
  for (int i = 0; i < box->count(); ++i) present << box->itemText(i);
  if (present != items) {
    box->clear();
    box->addItems(items);
  }
  box->setCurrentIndex(current);
}

void offer_long_list(QComboBox* box) {
  box->setMaxVisibleItems(24);
  box->setStyleSheet("QComboBox { combobox-popup: 0; }");
}

QPlainTextEdit* code_box() {
  auto* box = new QPlainTextEdit;
  QFont font = QFontDatabase::systemFont(QFontDatabase::FixedFont);
  font.setPointSizeF(box->font().pointSizeF());
  box->setFont(font);
  return box;
}

QTextCursor mark_line(QPlainTextEdit& box, int line, const QColor& colour) {
  QTextEdit::ExtraSelection mark;
  if (line > 0)
    mark.cursor =
        QTextCursor(box.document()->findBlockByNumber(std::min(line, box.blockCount()) - 1));
  mark.format.setBackground(theme::tint(box.palette(), colour, 0.25));
  mark.format.setProperty(QTextFormat::FullWidthSelection, true);
  box.setExtraSelections(line > 0 ? QList{mark} : QList<QTextEdit::ExtraSelection>());
  return mark.cursor;
}

std::string exact_text(const QPlainTextEdit& box) {
  return box.document()
      ->toRawText()
      .replace(QChar::ParagraphSeparator, '\n')
      .replace(QChar::LineSeparator, '\n')
      .toStdString();
}

Notice::Notice(Tone tone, bool closable) {
  const QColor accent = tone == Tone::fault     ? theme::kFault
                        : tone == Tone::warning ? theme::kWarning
                                                : theme::series(0);
  setStyleSheet(QString("kvlens--Notice { background: %1; border-left: 3px solid %2; }")
                    .arg(theme::translucent(accent, 0.13).name(QColor::HexArgb), accent.name()));
  auto* row = new QHBoxLayout(this);
  row->setContentsMargins(8, 4, 4, 4);
  row->addWidget(label_, 1);
  row->addWidget(button_);
  connect(button_, &QPushButton::clicked, this, &Notice::action_chosen);
  if (closable) {
    auto* close = new QToolButton;
    close->setText("✕");
    close->setToolTip("Dismiss");
    close->setAutoRaise(true);
    connect(close, &QToolButton::clicked, this, [this] { set_message({}); });
    row->addWidget(close);
  }
  hide();
}

void Notice::set_message(const QString& message, const QString& action) {
  label_->setText(message);
  button_->setText(QString(action).replace("&", "&&"));
  button_->setVisible(!action.isEmpty());
  setVisible(!message.isEmpty());
}

FigureTable::FigureTable(const QStringList& headings, bool sortable) {
  setColumnCount(static_cast<int>(headings.size()));
  setHorizontalHeaderLabels(headings);
  setEditTriggers(NoEditTriggers);
  setSelectionMode(NoSelection);
  setFocusPolicy(Qt::NoFocus);
  setShowGrid(false);
  setWordWrap(false);
  setAlternatingRowColors(true);
  setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  verticalHeader()->hide();
  verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 7);
  horizontalHeader()->setSectionResizeMode(QHeaderView::Fixed);
  horizontalHeader()->setSectionResizeMode(0, QHeaderView::Stretch);
  horizontalHeaderItem(0)->setTextAlignment(Qt::AlignLeft | Qt::AlignVCenter);
  horizontalHeader()->setSortIndicator(-1, Qt::AscendingOrder);
  setSortingEnabled(sortable);
  set_rows({});
}

void FigureTable::set_rows(const std::vector<Row>& rows) {
  const bool sortable = isSortingEnabled();
  setSortingEnabled(false);  // or rows would move while they are filled
  setRowCount(static_cast<int>(rows.size()));
  for (int row = 0; row < rowCount(); ++row) {
    for (int column = 0; column < columnCount(); ++column) {
      setItem(row, column, new FigureItem(rows[row][column]));
    }
  }
  setSortingEnabled(sortable);
  // Qt's own fit leaves a sorting arrow as much room as the heading is high.
  for (int column = 0; column < columnCount(); ++column) {
    const int heading = fontMetrics().size(0, horizontalHeaderItem(column)->text()).width();
    setColumnWidth(column,
                   std::max(sizeHintForColumn(column) + 4, heading + fontMetrics().height() + 4));
  }
  setFixedHeight(horizontalHeader()->sizeHint().height() + verticalHeader()->length() +
                 2 * frameWidth());
}

}  // namespace kvlens
