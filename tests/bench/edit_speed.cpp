// Times a codec edit in a real window until the heat map is redrawn, on a synthetic capture of
// Llama-3-8B's shape. On a GPU it then takes the memory away, and times the capture streaming.
//
//   kvlens-edit-speed [TOKENS]

#include <QApplication>
#include <QElapsedTimer>
#include <QSpinBox>

#include "core/plan/preset/preset_library.h"
#include "tests/bench/synthetic_capture.h"
#include "tests/window/driver.h"

namespace kvlens::test {
namespace {

/// Notes when a widget has been painted.
class PaintWatch : public QObject {
 public:
  bool painted = false;

 protected:
  bool eventFilter(QObject* /*watched*/, QEvent* event) override {
    painted = painted || event->type() == QEvent::Paint;
    return false;
  }
};

template <typename Work>
double milliseconds_of(Work work) {
  QElapsedTimer clock;
  clock.start();
  work();
  return static_cast<double>(clock.nsecsElapsed()) / 1e6;
}

void time_edit(Driver& driver, const char* side, int bits) {
  auto* map = driver.find<HeatMap>("error_map");
  const std::vector<double> before = map->map().values;
  PaintWatch watch;
  for (QWidget* part : map->findChildren<QWidget*>()) {
    if (part->inherits("QCustomPlot")) part->installEventFilter(&watch);
  }
  const double editing =
      milliseconds_of([&] { driver.find<QSpinBox>("bits", side)->setValue(bits); });
  const double measuring = milliseconds_of([&] {
    while (map->map().values == before) QApplication::processEvents(QEventLoop::WaitForMoreEvents);
  });
  const double drawing = milliseconds_of([&] {
    for (watch.painted = false; !watch.painted;) QApplication::processEvents();
  });
  fmt::print("{} to {} bits: {:.0f} ms ({:.0f} to edit, {:.0f} to measure, {:.0f} to draw)\n", side,
             bits, editing + measuring + drawing, editing, measuring, drawing);
  if (!driver.settle()) qFatal("the window did not settle");
}

void time_streaming(const std::shared_ptr<Backend>& backend, const Capture& capture) {
  const auto layer_bytes = static_cast<int64_t>(2 * capture.layers[CacheSlot{0}].cache.key.bytes());
  const int64_t room = (int64_t{1} << 30) + 4 * layer_bytes;
  const Tensor taken = backend->allocate(DType::uint8, {1, 1, backend->memory_at_hand() - room});
  for (const char* preset : {"turboquant_3bit_nc", "turboquant_4bit_nc", "q4_0", "q8_0", "fp8"}) {
    const double copying = milliseconds_of([&] {
      DeviceLayers device_layers(capture, *backend);
      for (const CacheSlot slot : capture.layers.indices()) device_layers.fetch(slot);
    });
    Analyzer analyzer(std::make_shared<Capture>(capture), backend);
    const Plan plan = resolve(*find_builtin(preset), capture.shape);
    fmt::print("{} streaming through {} MiB: {:.0f} ms; the copies alone: {:.0f} ms\n", preset,
               room >> 20, milliseconds_of([&] { analyzer.analyze(plan); }), copying);
  }
}

void run(int64_t tokens) {
  Driver driver;
  const QString file = driver.folder.filePath("synthetic.safetensors");
  write_synthetic_capture(file.toStdString(), tokens);
  driver.session.open_file(file);
  if (!driver.settle()) qFatal("the capture did not open");
  fmt::print("Measured on {}, with {} synthetic tokens and {} queries\n",
             driver.session.device_name().toStdString(), tokens, kQueries);
  for (const char* side : {"key_codec", "value_codec"}) {
    for (const int bits : {3, 2, 5, 6}) time_edit(driver, side, bits);
  }
  const std::shared_ptr<Backend> backend = driver.session.compute().backend();
  if (backend->device() == Device::cuda)
    time_streaming(backend, driver.session.workbench()->capture());
  for (const char* preset :
       {"lens3_graded", "lens4", "turboquant_mse4", "wush3", "turboquant_prod3", "kvarn_k4v2"}) {
    driver.add_preset(preset);
    fmt::print("{}: ", preset);
    time_edit(driver, "key_codec", 2);
  }
}

}  // namespace
}  // namespace kvlens::test

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const QApplication application(argc, argv);
  kvlens::test::run(argc > 1 ? std::stoll(argv[1]) : kvlens::BenchmarkShape().tokens);
}
