#include "tests/window/driver.h"

#include <QApplication>
#include <QFileDialog>
#include <QMenu>
#include <QMimeData>
#include <QProcess>
#include <QWindow>

#include "app/compute.h"
#include "views/theme.h"

namespace kvlens::test {
namespace {

constexpr int kPatienceMilliseconds = 120'000;

/// As the program does, but with drafts and preferences apart from the person's own.
std::shared_ptr<Compute> start_up() {
  static const QTemporaryDir home;
  for (const char* variable : {"XDG_CONFIG_HOME", "XDG_DATA_HOME"})
    qputenv(variable, home.path().toUtf8());
  theme::apply(theme::Scheme::light);
  return make_compute(DeviceChoice::automatic);
}

}  // namespace

Driver::Driver(QSize size)
    : session(start_up(), {PresetText::load("turboquant_4bit_nc")}), window(session) {
  window.resize(size);
  window.reset_layout();
  window.show();
  session.open_sample();
  if (!QTest::qWaitForWindowActive(&window) || !settle()) qFatal("the window did not open");
}

bool Driver::settle() {
  const bool settled = QTest::qWaitFor(
      [&] {
        return session.jobs().is_idle() &&
               (window.tabs().is_current() || window.tabs().is_stalled());
      },
      kPatienceMilliseconds);
  QTest::qWait(20);  // plots lay themselves out on a queued replot
  return settled;
}

void Driver::show_tab(const QString& name) {
  QTabBar* bar = window.tabs().tabBar();
  QTest::mouseClick(bar, Qt::LeftButton, {}, bar->tabRect(ResultTabs::index_of(name)).center());
  QVERIFY(settle());
}

bool Driver::save_tiny_model(const QTemporaryDir& to) {
  return to.isValid() &&
         QProcess::execute(qEnvironmentVariable("KVLENS_PYTHON", "python3"),
                           {KVLENS_SOURCE_DIR "/tests/reference/tiny_models.py", to.path()}) == 0;
}

void Driver::load_model(const QString& model, const QString& content) {
  const QString before = session.view();
  find<QAction>("load_model_action")->trigger();
  retype(find<QLineEdit>("model_name"), model);
  retype(find<QPlainTextEdit>("model_text"), content);
  QTest::mouseClick(find<QPushButton>("load_model"), Qt::LeftButton);
  QVERIFY(settle());
  window.tabs().show_tab(before);
  QVERIFY(settle());
}

void Driver::on_next_dialog(std::function<void(QWidget*)> answer) {
  auto* watch = new QTimer(&window);
  const QWidget* open = QApplication::activeModalWidget();
  QObject::connect(watch, &QTimer::timeout, watch, [watch, open, answer = std::move(answer)] {
    if (QApplication::activeModalWidget() == open) return;
    watch->stop();
    answer(QApplication::activeModalWidget());
  });
  watch->start(10);
}

void Driver::answer_with_file(const QString& file) {
  on_next_dialog([file](QWidget* dialog) {
    qobject_cast<QFileDialog*>(dialog)->setOption(QFileDialog::DontConfirmOverwrite);
    // A suggested file that exists gets selected, and would win over the name.
    dialog->findChild<QAbstractItemView*>("listView")->clearSelection();
    dialog->findChild<QLineEdit*>("fileNameEdit")->setText(file);
    QMetaObject::invokeMethod(dialog, "accept");
  });
}

void Driver::run_with_file(const char* action, const QString& file) {
  answer_with_file(file);
  find<QAction>(action)->trigger();
  QVERIFY(settle());
}

void Driver::answer(QMessageBox::StandardButton button) {
  on_next_dialog(
      [button](QWidget* box) { qobject_cast<QMessageBox*>(box)->button(button)->click(); });
}

void Driver::open_export(const QString& engine) {
  find<QAction>("export")->trigger();
  choose(find<QComboBox>("export_target", "export_dialog"), engine);
  QVERIFY(settle());
}

void Driver::export_to(const QString& engine, const QString& file) {
  open_export(engine);
  retype(find<QLineEdit>("export_file"), file);
  QVERIFY(settle());
  QTest::mouseClick(find<QPushButton>("write_export"), Qt::LeftButton);
  QVERIFY(settle());
}

void Driver::drop(const QString& path) {
  QMimeData data;
  data.setUrls({QUrl::fromLocalFile(path)});
  const QPoint place = window.rect().center();
  QDragEnterEvent enter(place, Qt::CopyAction | Qt::MoveAction, &data, Qt::LeftButton,
                        Qt::ShiftModifier);
  QApplication::sendEvent(window.windowHandle(), &enter);
  QDropEvent release(place, enter.possibleActions(), &data, Qt::LeftButton, Qt::ShiftModifier);
  QApplication::sendEvent(window.windowHandle(), &release);
  QCOMPARE(release.dropAction(), Qt::CopyAction);
  QVERIFY(settle());
}

void Driver::toggle_layer(int row) {
  auto* table = find<QTreeView>("layers");
  const QModelIndex index = table->model()->index(row, LayerTableModel::kLayer);
  table->scrollTo(index);
  const QRect cell = table->visualRect(index);
  QTest::mouseClick(table->viewport(), Qt::LeftButton, {}, {cell.left() + 10, cell.center().y()});
}

void Driver::click_layer(int row, Qt::KeyboardModifiers modifiers) {
  auto* table = find<QTreeView>("layers");
  QTest::mouseClick(table->viewport(), Qt::LeftButton, modifiers,
                    table->visualRect(table->model()->index(row, LayerTableModel::kKey)).center());
}

QVariant Driver::layer_cell(int row, int column, int role) {
  return find<QTreeView>("layers")->model()->index(row, column).data(role);
}

bool Driver::is_ticked(int row) {
  return layer_cell(row, LayerTableModel::kLayer, Qt::CheckStateRole).toInt() == Qt::Checked;
}

void Driver::retype(QWidget* box, const QString& content) {
  box->setFocus();
  QTest::keySequence(box, QKeySequence::SelectAll);
  if (content.isEmpty()) QTest::keyClick(box, Qt::Key_Delete);
  for (const QChar letter : content) {
    if (letter == '\n') {
      QTest::keyClick(box, Qt::Key_Return);
    } else {
      QTest::keyClicks(box, letter);
    }
  }
}

void Driver::choose(QComboBox* box, const QString& item) {
  QVERIFY2(box->isEnabled() && box->findText(item) >= 0, qPrintable(item));
  box->showPopup();
  box->view()->setCurrentIndex(box->model()->index(box->findText(item), 0));
  QTest::keyClick(box->view(), Qt::Key_Return);
}

void Driver::click(HeatMap* map, int column, int row) { click(map, map->centre_of(column, row)); }

void Driver::click(QWidget* plot, QPoint point) {
  QWidget* canvas = plot->childAt(point);
  QTest::mouseClick(canvas, Qt::LeftButton, {}, canvas->mapFromParent(point));
}

void Driver::press(const char* button) {
  QVERIFY2(find<QPushButton>(button)->isEnabled(), button);
  find<QPushButton>(button)->click();
  QVERIFY(settle());
}

void Driver::enter(const char* box, const QString& value) {
  retype(find<QWidget>(box), value);
  QTest::keyClick(find<QWidget>(box), Qt::Key_Return);
  QVERIFY(settle());
}

QString Driver::saved(const QString& name, const std::string& content) const {
  write_file(folder.filePath(name).toStdString(), content);
  return folder.filePath(name);
}

void Driver::add_preset(const QString& name) {
  for (QAction* action : find<QPushButton>("add_preset")->menu()->findChildren<QAction*>()) {
    if (action->text() == name) action->trigger();
  }
  QVERIFY(settle());
}

}  // namespace kvlens::test
