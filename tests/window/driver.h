#pragma once

#include <QMessageBox>
#include <QTemporaryDir>
#include <QTest>

#include "app/window/main_window.h"
#include "tests/support/files.h"

namespace kvlens::test {

/// A config whose layers 3, 7, 11 and 15 have a cache. The others are recurrent.
constexpr const char* kHybrid = R"({"model_type": "qwen3_5_text", "vocab_size": 999,
    "num_hidden_layers": 16, "hidden_size": 2048, "num_attention_heads": 16,
    "num_key_value_heads": 2})";

/// A real window on the sample capture, and a person's hands on it.
class Driver {
 public:
  explicit Driver(QSize size = {1600, 960});

  template <typename Widget>
  Widget* find(const char* name, const char* parent = nullptr) {
    QObject* scope = parent == nullptr ? &window : window.findChild<QObject*>(parent);
    Widget* found = scope == nullptr ? nullptr : scope->findChild<Widget*>(name);
    if (found == nullptr) qFatal("the window has no %s", name);
    return found;
  }

  /// Waits until no job runs and the visible tab is up to date.
  [[nodiscard]] bool settle();
  void show_tab(const QString& name);

  /// A random Llama of 8 layers that reads bytes.
  [[nodiscard]] static bool save_tiny_model(const QTemporaryDir& to);
  /// Through the dialog, and then back to the tab that was in front.
  void load_model(const QString& model, const QString& content = "Twenty bytes of text");

  /// Triggers a menu command, answers the file dialog that it opens, and waits for the work.
  void run_with_file(const char* action, const QString& file);
  /// Opens the export dialog on an engine.
  void open_export(const QString& engine);
  void export_to(const QString& engine, const QString& file);
  void drop(const QString& path);
  /// Calls `answer` on the next modal dialog, once it is up.
  void on_next_dialog(std::function<void(QWidget*)> answer);

  void toggle_layer(int row);
  void click_layer(int row, Qt::KeyboardModifiers modifiers = {});
  QVariant layer_cell(int row, int column, int role = Qt::DisplayRole);
  bool is_ticked(int row);

  static void retype(QWidget* box, const QString& content);
  static void choose(QComboBox* box, const QString& item);
  static void click(QWidget* plot, QPoint point);
  static void click(HeatMap* map, int column, int row);
  /// Clicks a button that must be enabled, and waits for the work.
  void press(const char* button);
  /// Types a value into a box of the window, and enters it.
  void enter(const char* box, const QString& value);
  /// A new file in `folder`.
  QString saved(const QString& name, const std::string& content) const;
  void add_preset(const QString& name);

  QString message(const char* notice) { return find<Notice>(notice)->message(); }
  QString label(const char* name) { return find<QLabel>(name)->text(); }
  QString shown(const char* box) { return find<QComboBox>(box)->currentText(); }
  QString ignore_text() { return find<QLineEdit>("ignore")->text(); }

  /// Presses a button of the next question.
  void answer(QMessageBox::StandardButton button);
  void answer_with_file(const QString& file);

  QTemporaryDir folder;
  Session session;
  MainWindow window;
};

}  // namespace kvlens::test
