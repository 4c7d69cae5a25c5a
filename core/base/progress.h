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
};

}  // namespace kvlens
