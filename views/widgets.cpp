#include "views/widgets.h"

#include <QClipboard>
#include <QFontDatabase>
#include <QGuiApplication>
#include <QHeaderView>
#include <QPainter>
#include <QScrollBar>
#include <QTextBlock>
#include <QToolButton>

#include "views/csv.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// A file's names can be of any length, and must not push the rest out of the window.
constexpr int kLongestNotice = 1500;
constexpr int kLettersKept = 14;  // of a table's names, before it rather scrolls

class FigureItem : public QTableWidgetItem {
 public:
  explicit FigureItem(const FigureTable::Cell& cell)
      : QTableWidgetItem(cell.text), value_(cell.value) {
    setTextAlignment(Qt::AlignVCenter | (value_ ? Qt::AlignRight : Qt::AlignLeft));
    if (cell.preset) setIcon(theme::swatch(*cell.preset));
    if (!value_ && !cell.text.isEmpty()) setToolTip(tooltip(cell.text));  // it may be cut short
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
  mark.format.setBackground(theme::translucent(colour, 0.25));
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

Notice::Notice(Tone tone, bool closable)
    : accent_(tone == Tone::fault     ? theme::kFault
              : tone == Tone::warning ? theme::kWarning
                                      : theme::series(0)) {
  auto* row = new QHBoxLayout(this);
  row->setContentsMargins(11, 4, 4, 4);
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

void Notice::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.fillRect(rect(), theme::translucent(accent_, 0.15));
  painter.fillRect(0, 0, 3, height(), accent_);
}

void Notice::set_message(const QString& message, const QString& action) {
  label_->setText(message.size() > kLongestNotice ? message.left(kLongestNotice) + "…" : message);
  button_->setText(QString(action).replace("&", "&&"));
  button_->setVisible(!action.isEmpty());
  setVisible(!message.isEmpty());
}

FigureTable::FigureTable(const QStringList& headings, bool sortable, int wide_column)
    : wide_column_(wide_column) {
  setColumnCount(static_cast<int>(headings.size()));
  setHorizontalHeaderLabels(headings);
  setEditTriggers(NoEditTriggers);
  setSelectionMode(NoSelection);
  setFocusPolicy(Qt::NoFocus);
  setShowGrid(false);
  setWordWrap(false);
  setAlternatingRowColors(true);
  setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  setHorizontalScrollMode(ScrollPerPixel);
  verticalHeader()->hide();
  verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 7);
  horizontalHeader()->setSectionResizeMode(QHeaderView::Fixed);
  horizontalHeaderItem(0)->setTextAlignment(Qt::AlignLeft | Qt::AlignVCenter);
  horizontalHeader()->setSortIndicator(-1, Qt::AscendingOrder);
  setSortingEnabled(sortable);
  set_rows({});
  setContextMenuPolicy(Qt::ActionsContextMenu);
  named("copy_table", addAction("&Copy the table", this,
                                [this] { QGuiApplication::clipboard()->setText(csv()); }));
}

void FigureTable::explain(const QStringList& explanations) {
  for (int column = 0; column < explanations.size(); ++column)
    horizontalHeaderItem(column)->setToolTip(explanations[column]);
}

QString FigureTable::csv() const {
  CsvRows rows(rowCount() + 1);
  for (int column = 0; column < columnCount(); ++column) {
    rows[0].emplace_back(horizontalHeaderItem(column)->text());
    for (int row = 0; row < rowCount(); ++row) {
      const QString shown = item(row, column)->text();
      bool is_number = false;
      const double value = shown.toDouble(&is_number);
      rows[row + 1].push_back(is_number ? CsvCell(value) : CsvCell(shown));
    }
  }
  return csv_text(rows, source_);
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
    setColumnWidth(column, std::max(sizeHintForColumn(column) + 4,
                                    heading + (sortable ? fontMetrics().height() : 0) + 6));
  }
  wide_width_ =
      std::min(columnWidth(wide_column_), kLettersKept * fontMetrics().averageCharWidth());
  fit();
}

void FigureTable::resizeEvent(QResizeEvent* event) {
  QTableWidget::resizeEvent(event);
  fit();
}

void FigureTable::fit() {
  const int room =
      width() - 2 * frameWidth() - horizontalHeader()->length() + columnWidth(wide_column_);
  setColumnWidth(wide_column_, std::max(room, wide_width_));
  setFixedHeight(horizontalHeader()->sizeHint().height() + verticalHeader()->length() +
                 2 * frameWidth() +
                 (room < wide_width_ ? horizontalScrollBar()->sizeHint().height() : 0));
}

}  // namespace kvlens
