#include "views/widgets.h"

#include <QDir>
#include <QDropEvent>
#include <QFontDatabase>
#include <QLineEdit>
#include <QMimeData>
#include <QPainter>
#include <QScrollArea>
#include <QTextBlock>
#include <QToolButton>

#include "views/theme.h"

namespace kvlens {
namespace {

/// A file's names can be of any length, and must not push the rest out of the window.
constexpr int kLongestNotice = 1500;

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

QWidget* scrolling(QWidget* content) {
  auto* area = new QScrollArea;
  area->setFrameShape(QFrame::NoFrame);
  area->setWidgetResizable(true);
  area->setWidget(content);
  return area;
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

QPushButton* popup_button(QWidget* content) {
  auto* button = new QPushButton;
  auto* popup = new QFrame(button, Qt::Popup);
  popup->setFrameShape(QFrame::StyledPanel);
  popup->setAttribute(Qt::WA_NoMouseReplay);  // or a click on the button would open it again
  auto* column = new QVBoxLayout(popup);
  column->setContentsMargins(0, 0, 0, 0);
  column->setSizeConstraint(QLayout::SetFixedSize);
  column->addWidget(content);
  QObject::connect(button, &QPushButton::clicked, popup, [button, popup, content] {
    const QPoint below = button->mapToGlobal(button->rect().bottomLeft());
    const QWidget* window = button->window();
    const int rightmost = window->geometry().right() - popup->sizeHint().width();
    popup->move(std::max(std::min(below.x(), rightmost), window->geometry().left()), below.y());
    popup->show();
    content->setFocus(Qt::TabFocusReason);
  });
  return button;
}

QString path_in(const QLineEdit& box) {
  QString path = box.text().trimmed();
  if (path.startsWith("~/")) path.replace(0, 1, QDir::homePath());
  return path;
}

QStringList accept_files(QDropEvent& event) {
  const QList<QUrl> urls = event.mimeData()->urls();
  if (urls.isEmpty() || !std::ranges::all_of(urls, &QUrl::isLocalFile)) return {};
  event.setDropAction(Qt::CopyAction);  // after a move, the file's source may delete it
  event.accept();
  QStringList paths;
  for (const QUrl& url : urls) paths << url.toLocalFile();
  return paths;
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
    : accent_(tone == Tone::error     ? theme::kError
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

}  // namespace kvlens
