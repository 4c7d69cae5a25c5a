#pragma once

#include <QObject>
#include <QThreadPool>
#include <array>
#include <memory>

#include "core/base/progress.h"

namespace kvlens {

/// Runs work off the GUI thread. A job replaces the last one of its kind, whose result is dropped;
/// but every file that was asked for gets written. Jobs take turns on four threads: one that loads,
/// one for the backend, one for the model, and one for small work.
class Jobs : public QObject {
  Q_OBJECT

 public:
  enum class Kind {
    load,
    // On the backend's thread.
    save_study,
    save_capture,
    calibration,
    nearest_plan,
    analysis,
    dequantized,
    view,
    // On the model's.
    quality,
    sensitivity,
    needle,
    replies,
    advice,
    survey,
    tuning,
    split,
    plan_check,
    // Small work.
    read,
    read_texts,
    write,
    estimate,
    // Small work that nobody asked for: it is not shown, and Cancel leaves it.
    audit,
    capacity,
    preview,
    advice_preview,
    file_preview,
    hub_cache,
    draft
  };
  static constexpr size_t kKinds = static_cast<size_t>(Kind::draft) + 1;

  Jobs();
  ~Jobs() override;

  /// `work(progress)` runs on a worker, and `done(result)` on this object's thread.
  template <typename Work, typename Done>
  void start(Kind kind, Work work, Done done) {
    submit(kind, [work = std::move(work), done = std::move(done)](const Progress& progress) {
      const auto result = std::make_shared<decltype(work(progress))>(work(progress));
      return std::function<void()>([done, result] { done(std::move(*result)); });
    });
  }

  /// For a job to hand over a partial result: `action` runs on this object's thread, if the job is
  /// still wanted by then.
  void post(const Progress& progress, std::function<void()> action);

  /// Frees something large on a worker.
  void let_go(std::shared_ptr<const void> thing, Kind near);

  void cancel(Kind kind);
  void cancel_all();
  /// Stops the small work too, and waits for that.
  void end_all();
  bool is_running(Kind kind) const { return lanes_[static_cast<size_t>(kind)].running > 0; }
  bool is_saving() const;
  /// Whether there is work that Cancel would stop.
  bool is_busy() const;
  bool is_idle() const;

 signals:
  /// `total` is 0 when the length is unknown.
  void progressed(const QString& stage, qint64 done, qint64 total);
  void failed(const QString& message, bool is_bad_input);
  void state_changed();

 private:
  /// Returns what to do with its result.
  using Task = std::function<std::function<void()>(const Progress&)>;
  struct Lane {
    std::stop_source stop;
    int running = 0;
  };

  void submit(Kind kind, Task task);
  QThreadPool& pool_of(Kind kind);
  void run(Kind kind, const std::stop_token& stop, const Task& task);

  std::array<Lane, kKinds> lanes_;
  QThreadPool load_thread_;
  QThreadPool backend_thread_;
  QThreadPool model_thread_;
  QThreadPool io_thread_;
};

}  // namespace kvlens
