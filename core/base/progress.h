#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <stop_token>
#include <string>

namespace kvlens {

class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("cancelled") {}
};

/// How long work tells of its state and learns that it should stop.
struct Progress {
  /// `total` is 0 when the length of the stage is unknown.
  std::function<void(const std::string& stage, int64_t done, int64_t total)> report{};
  std::stop_token stop{};

  /// Reports, or throws `Cancelled` if a stop was requested.
  void step(const std::string& stage, int64_t done = 0, int64_t total = 0) const {
    if (stop.stop_requested()) throw Cancelled();
    if (report) report(stage, done, total);
  }

  /// For work that should report as `stage`, whatever it calls itself.
  Progress renamed(std::string stage) const {
    return {
        [outer = *this, stage = std::move(stage)](const std::string&, int64_t done, int64_t total) {
          outer.step(stage, done, total);
        },
        stop};
  }

  /// For work that is one step of a longer stage, and should report only that.
  Progress within(std::string stage, int64_t done, int64_t total) const {
    return {[=, outer = *this, stage = std::move(stage)](const std::string&, int64_t, int64_t) {
              outer.step(stage, done, total);
            },
            stop};
  }
};

}  // namespace kvlens
