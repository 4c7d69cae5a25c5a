#include "app/window/state/jobs.h"

#include <QElapsedTimer>
#include <algorithm>

#include "core/base/error.h"
#include "core/base/parallel_stop.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr int kReportMilliseconds = 50;
constexpr std::array kSavingKinds{Jobs::Kind::save_study, Jobs::Kind::save_capture,
                                  Jobs::Kind::write};

bool is_shown(Jobs::Kind kind) { return kind < Jobs::Kind::audit; }

}  // namespace

Jobs::Jobs() {
  for (QThreadPool* pool : {&load_thread_, &backend_thread_, &model_thread_, &io_thread_}) {
    pool->setMaxThreadCount(1);
    pool->setExpiryTimeout(-1);  // each thread keeps its team of OpenMP threads
  }
}

Jobs::~Jobs() {
  for (Lane& lane : lanes_) lane.stop.request_stop();
  for (QThreadPool* pool : {&load_thread_, &backend_thread_, &model_thread_, &io_thread_})
    pool->waitForDone();
}

QThreadPool& Jobs::pool_of(Kind kind) {
  return kind == Kind::load         ? load_thread_
         : kind <= Kind::view       ? backend_thread_
         : kind <= Kind::plan_check ? model_thread_
                                    : io_thread_;
}

void Jobs::submit(Kind kind, Task task) {
  Lane& lane = lanes_[static_cast<size_t>(kind)];
  if (lane.running == 0 || std::ranges::count(kSavingKinds, kind) == 0) {
    lane.stop.request_stop();
    lane = {};
  }
  ++lane.running;
  pool_of(kind).start([this, kind, stop = lane.stop.get_token(), task = std::move(task)] {
    run(kind, stop, task);
  });
  if (is_shown(kind)) emit state_changed();
}

void Jobs::let_go(std::shared_ptr<const void> thing, Kind near) {
  pool_of(near).start(
      [last = std::make_shared<decltype(thing)>(std::move(thing))] { last->reset(); });
}

void Jobs::post(const Progress& progress, std::function<void()> action) {
  // Whether a job is still wanted is decided on the GUI thread, where it is also stopped.
  QMetaObject::invokeMethod(this, [stop = progress.stop, action = std::move(action)] {
    if (!stop.stop_requested()) action();
  });
}

void Jobs::run(Kind kind, const std::stop_token& stop, const Task& task) {
  const auto if_wanted = [&](std::function<void()> action) {
    post({.stop = stop}, std::move(action));
  };
  QElapsedTimer since_report;
  QString last_stage;
  const Progress progress{
      [&](const std::string& stage, int64_t done, int64_t total) {
        const QString name = QString::fromStdString(stage);
        if (!is_shown(kind) ||
            (name == last_stage && !since_report.hasExpired(kReportMilliseconds)))
          return;
        last_stage = name;
        since_report.start();
        if_wanted([this, name, done, total] { emit progressed(name, done, total); });
      },
      stop};

  std::function<void()> finish;
  try {
    if (stop.stop_requested()) return;
    parallel_stop = stop;
    finish = task(progress);
  } catch (const std::exception& error) {
    const bool is_bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    finish = [this, message = QString::fromStdString(without_secrets(error.what())), is_bad_input] {
      emit failed(message, is_bad_input);
    };
  }
  if_wanted([this, kind, finish] {
    --lanes_[static_cast<size_t>(kind)].running;
    finish();
    if (is_shown(kind)) emit state_changed();
  });
}

void Jobs::cancel(Kind kind) {
  Lane& lane = lanes_[static_cast<size_t>(kind)];
  if (std::exchange(lane.running, 0) == 0) return;
  lane.stop.request_stop();
  if (is_shown(kind)) emit state_changed();
}

void Jobs::cancel_all() {
  for (int kind = 0; is_shown(static_cast<Kind>(kind)); ++kind) cancel(static_cast<Kind>(kind));
}

void Jobs::end_all() {
  for (size_t kind = 0; kind < lanes_.size(); ++kind) cancel(static_cast<Kind>(kind));
  io_thread_.waitForDone();
}

bool Jobs::is_saving() const {
  return std::ranges::any_of(kSavingKinds, [this](Kind kind) { return is_running(kind); });
}

bool Jobs::is_busy() const {
  return std::ranges::any_of(std::span(lanes_).first(static_cast<size_t>(Kind::audit)),
                             &Lane::running);
}

bool Jobs::is_idle() const { return std::ranges::none_of(lanes_, &Lane::running); }

}  // namespace kvlens
