// Works a real window, and prints the longest that each step keeps it from answering, and how long
// Cancel takes to free a worker. The capture is synthetic, with 126 layers of 128 heads.
//
//   kvlens-window-stalls [TOKENS [MODEL]]

#include <QAbstractEventDispatcher>
#include <QApplication>
#include <QElapsedTimer>
#include <QThread>

#include "tests/bench/synthetic_capture.h"
#include "tests/window/driver.h"

namespace kvlens::test {
namespace {

/// Adds up the events of each turn of the event loop, since a click has to wait for them all.
class TimedApplication : public QApplication {
 public:
  TimedApplication(int& argc, char** argv) : QApplication(argc, argv) {
    connect(eventDispatcher(), &QAbstractEventDispatcher::awake, this, [this] { turn_ = {}; });
  }

  struct Turn {
    double total_ms = 0;
    double worst_ms = 0;
    QString worst_event;
  };
  Turn longest;

  bool notify(QObject* receiver, QEvent* event) override {
    if (QThread::currentThread() != thread() || is_within_)
      return QApplication::notify(receiver, event);
    const QString name =
        QString("%1 %2").arg(receiver->metaObject()->className()).arg(event->type());
    QElapsedTimer clock;
    clock.start();
    is_within_ = true;
    const bool handled = QApplication::notify(receiver, event);
    is_within_ = false;
    const double taken = static_cast<double>(clock.nsecsElapsed()) / 1e6;
    turn_.total_ms += taken;
    if (taken > turn_.worst_ms) {
      turn_.worst_ms = taken;
      turn_.worst_event = name;
    }
    if (turn_.total_ms > longest.total_ms) longest = turn_;
    return handled;
  }

 private:
  Turn turn_;
  bool is_within_ = false;
};

class Workout {
 public:
  explicit Workout(TimedApplication& application) : application_(application) {}

  /// `action` counts as one event.
  void step(const QString& name, const std::function<void()>& action) {
    application_.longest = {};
    QTimer::singleShot(0, &driver.window, action);
    QTest::qWait(1);
    if (!driver.settle()) qFatal("the window did not settle");
    QTest::qWait(100);
    const auto& [total, worst, event] = application_.longest;
    fmt::print("{:<34} {:4.0f} ms  ({:.0f} in {})\n", name.toStdString(), total, worst,
               event.toStdString());
  }

  void visit(const QString& tab) {
    step("Show " + tab, [&] { driver.window.tabs().show_tab(tab); });
    step("  tick a layer", [&] { driver.toggle_layer(5); });
    step("  select the next", [&] { driver.find<QAction>("next_layer")->trigger(); });
  }

  /// Cancels at several moments. A job that is queued behind the work shows when that has ended.
  void cancel(const QString& name, Jobs::Kind behind, const std::function<void()>& start) {
    qint64 longest = 0;
    Jobs& jobs = driver.session.jobs();
    for (const int wait : {150, 700, 1900}) {
      start();
      QTest::qWait(wait);
      QElapsedTimer clock;
      clock.start();
      jobs.cancel_all();
      jobs.start(
          behind, [](const Progress&) { return 0; }, [](int) {});
      if (!QTest::qWaitFor([&] { return !jobs.is_running(behind); }, 120'000))
        qFatal("it never ended");
      longest = std::max(longest, clock.elapsed());
    }
    fmt::print("{:<34} {:4} ms\n", "Cancel " + name.toStdString(), longest);
  }

  Driver driver;

 private:
  TimedApplication& application_;
};

void work_on_capture(Workout& workout, int64_t tokens) {
  Driver& driver = workout.driver;
  Session& session = driver.session;
  Document& document = session.document();
  const QString file = driver.folder.filePath("synthetic.safetensors");
  write_synthetic_capture(file.toStdString(), tokens, 126, 128);
  workout.step("Open the capture", [&] { session.open_file(file); });
  for (const char* name : {"fp8", "q4_0", "lens4"})
    workout.step(QString("Add ") + name, [&] { document.add(PresetText::load(name)); });
  workout.step("Calibrate it", [&] { session.calibrate({file}); });
  for (const char* tab : {"error", "compare", "codebook", "rotation", "latency", "scales", "error"})
    workout.visit(tab);
  workout.step("Undo", [&] { document.history().undo(); });
  workout.step("Show the export dialog", [&] { driver.find<QAction>("export")->trigger(); });
  driver.find<QDialog>("export_dialog")->reject();
  workout.step("Change the theme", [&] { driver.find<QAction>("dark")->trigger(); });
  for (const auto format : {Figure::Format::png, Figure::Format::pdf, Figure::Format::csv})
    workout.step("Take a plot for a file",
                 [&] { driver.find<HeatMap>("error_map")->encoder(format); });
  workout.step("Take the study for a file", [&] { session.study(); });
  int bits = 1;
  workout.cancel("an analysis", Jobs::Kind::nearest_plan, [&] {
    driver.find<QSpinBox>("bits", "key_codec")->setValue(bits += bits == 3 ? 2 : 1);
  });
}

void work_on_model(Workout& workout, const std::string& model) {
  Driver& driver = workout.driver;
  const ModelRequest request{.model = model,
                             .texts = {{"anthology", std::string(anthology_text())}}};
  while (driver.session.document().count() > 1) driver.session.document().remove();
  workout.cancel("loading a model", Jobs::Kind::load, [&] { driver.session.open_model(request); });
  workout.step("Load the model", [&] { driver.session.open_model(request); });
  driver.window.tabs().show_tab("quality");
  int layer = 3;
  workout.cancel("a run of it", Jobs::Kind::plan_check, [&] { driver.toggle_layer(++layer); });
  workout.visit("quality");
  workout.cancel("the needle test", Jobs::Kind::plan_check,
                 [&] { driver.find<QPushButton>("run_needle")->click(); });
  workout.step("Show tune", [&] { driver.window.tabs().show_tab("tune"); });
  workout.cancel("tuning", Jobs::Kind::needle,
                 [&] { driver.window.tabs().current_tab().start_unattended(); });
}

}  // namespace
}  // namespace kvlens::test

int main(int argc, char** argv) {
  namespace test = kvlens::test;
  test::TimedApplication application(argc, argv);
  test::Workout workout(application);
  fmt::print("Measured on {}\n", workout.driver.session.device_name().toStdString());
  if (const int64_t tokens = argc > 1 ? std::stoll(argv[1]) : 128; tokens > 0)
    test::work_on_capture(workout, tokens);
  if (argc > 2) test::work_on_model(workout, argv[2]);
}
