#include "app/window/jobs.h"

#include <QElapsedTimer>
#include <algorithm>

#include "core/base/error.h"

namespace kvlens {
namespace {

constexpr int kReportMilliseconds = 50;

}  // namespace

Jobs::Jobs() {
  for (QThreadPool* pool : {&loader_, &computer_, &modeller_}) {
    pool->setMaxThreadCount(1);
    pool->setExpiryTimeout(-1);  // each thread keeps its team of OpenMP threads
  }
}

Jobs::~Jobs() {
  for (Lane& lane : lanes_) lane.stop.request_stop();
  for (QThreadPool* pool : {&loader_, &computer_, &modeller_}) pool->waitForDone();
}

void Jobs::submit(Kind kind, Task task) {
  Lane& lane = lanes_[static_cast<size_t>(kind)];
  lane.stop.request_stop();
  lane = {std::stop_source(), true};
  (kind == Kind::load                          ? loader_
   : std::ranges::count(kModelKinds, kind) > 0 ? modeller_
                                               : computer_)
      .start([this, &lane, stop = lane.stop.get_token(), task = std::move(task)] {
        run(lane, stop, task);
      });
  emit state_changed();
}

void Jobs::post(const Progress& progress, std::function<void()> action) {
  // Whether a job is still wanted is decided on the GUI thread, where it is also stopped.
  QMetaObject::invokeMethod(this, [stop = progress.stop, action = std::move(action)] {
    if (!stop.stop_requested()) action();
  });
}

void Jobs::run(Lane& lane, const std::stop_token& stop, const Task& task) {
  const auto if_wanted = [&](std::function<void()> action) {
    post({.stop = stop}, std::move(action));
  };
  QElapsedTimer since_report;
  QString last_stage;
  const Progress progress{
      [&](const std::string& stage, int64_t done, int64_t total) {
        const QString name = QString::fromStdString(stage);
        if (name == last_stage && !since_report.hasExpired(kReportMilliseconds)) return;
        last_stage = name;
        since_report.start();
        if_wanted([this, name, done, total] { emit progressed(name, done, total); });
      },
      stop};

  std::function<void()> finish;
  try {
    if (stop.stop_requested()) return;
    finish = task(progress);
  } catch (const std::exception& error) {
    const bool is_bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    finish = [this, message = QString(error.what()), is_bad_input] {
      emit failed(message, is_bad_input);
    };
  }
  if_wanted([this, &lane, finish] {
    lane.running = false;
    finish();
    emit state_changed();
  });
}

void Jobs::cancel(Kind kind) {
  Lane& lane = lanes_[static_cast<size_t>(kind)];
  if (!lane.running) return;
  lane.stop.request_stop();
  lane.running = false;
  emit state_changed();
}

void Jobs::cancel_all() {
  for (size_t kind = 0; kind < lanes_.size(); ++kind) cancel(static_cast<Kind>(kind));
}

bool Jobs::is_idle() const { return std::ranges::none_of(lanes_, &Lane::running); }

}  // namespace kvlens
