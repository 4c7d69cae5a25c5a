#pragma once

// Small parts that several views and panels share.

#include <QAction>
#include <QBoxLayout>
#include <QComboBox>
#include <QFrame>
#include <QLabel>
#include <QPlainTextEdit>
#include <QPushButton>

namespace kvlens {

constexpr int kLongList = 24;  ///< the items that a long list shows at once

/// Tests and screen readers find widgets by these names.
template <typename Widget>
Widget* named(const char* name, Widget* widget) {
  widget->setObjectName(name);
  return widget;
}

/// Wraps, can be copied from, and never takes its text for markup.
QLabel* plain_label(const QString& content = {});
/// It scrolls where there is too little room for `content`.
QWidget* scrolling(QWidget* content);
/// A null entry stands for stretch.
QHBoxLayout* row_of(std::initializer_list<QWidget*> widgets);

/// Leaves the items alone if they are the same, so that an open or focused box is not disturbed.
void set_items(QComboBox* box, const QStringList& items, int current);

/// Use these in place of `setEnabled`. While the control is disabled, its tooltip starts with
/// `reason`, a whole sentence in plain text. So does that of each widget inside it.
void enable_if(QWidget* control, bool enabled, const QString& reason);
void enable_if(QAction* command, bool enabled, const QString& reason);
/// The same reason, for a control that other code enables and disables.
void set_disabled_reason(QWidget* control, const QString& reason);

/// A button that opens `content` below it.
QPushButton* popup_button(QWidget* content);
/// What is typed in the box, with "~/" expanded.
QString path_in(const QLineEdit& box);

/// Accepts a drag or a drop of local files, and gives their paths. Any other gives none.
QStringList accept_files(QDropEvent& event);

/// A text box in a fixed-width font.
QPlainTextEdit* code_box();
/// Tints one line, from 1, or with 0 none. Gives a cursor there, or a null one.
QTextCursor mark_line(QPlainTextEdit& box, int line, const QColor& colour);
/// Unlike `toPlainText`, this keeps no-break spaces.
std::string exact_text(const QPlainTextEdit& box);

/// A tinted strip with a message and perhaps a button. It is hidden while it has no message.
class Notice : public QFrame {
  Q_OBJECT

 public:
  enum class Tone { information, warning, error };
  explicit Notice(Tone tone, bool closable = false);

  void set_message(const QString& message, const QString& action = {});
  QString message() const { return label_->text(); }

 signals:
  void action_chosen();

 protected:
  void paintEvent(QPaintEvent* event) override;

 private:
  QColor accent_;
  QLabel* label_ = plain_label();
  QPushButton* button_ = new QPushButton;
};

}  // namespace kvlens
