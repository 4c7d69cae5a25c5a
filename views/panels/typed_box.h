#pragma once

#include <QComboBox>
#include <optional>

namespace kvlens {

/// A box whose value is picked from its list, or typed. Its owner reads the text, and decides what
/// it then shows.
class TypedBox : public QComboBox {
  Q_OBJECT

 public:
  explicit TypedBox(int letters);

  /// It emits nothing, and leaves alone what is being typed.
  void show_value(const QString& value);
  /// Enters what is being typed.
  void finish_typing();

  void showPopup() override;

 signals:
  void entered(const QString& value);

 protected:
  void focusInEvent(QFocusEvent* event) override;
  /// What to enter for typed text. With no value, the box goes back to what it showed.
  virtual std::optional<QString> meaning_of(const QString& typed) const { return typed; }
  /// That of its widest item, which may be more than its own.
  int list_width() const;

 private:
  void enter(const QString& value);

  QString shown_;
};

}  // namespace kvlens
