#pragma once

#include <memory>
#include <string>

#include "core/model/forward/language_model.h"
#include "core/workbench/device_lock.h"

namespace kvlens {

/// Where the work runs. The programs implement it, so that core/ links neither CUDA nor LibTorch.
/// Any thread may call it.
class Compute {
 public:
  virtual ~Compute() = default;

  /// Runs the codecs. Throws `InputError` if the device that was asked for cannot be had.
  virtual std::shared_ptr<Backend> backend() = 0;
  virtual Device model_device() = 0;
  /// As `--device` spells what was asked for.
  virtual std::string device_option() const = 0;
  /// Why some of the work runs on the CPU; empty if none does.
  virtual std::string cpu_reason() = 0;

  virtual Capture capture(const PreparedRun& run, const Progress& progress) = 0;
  /// With a backend of its own, so that it can run beside `backend`.
  virtual std::unique_ptr<LanguageModel> load_model(const ModelFiles& files) = 0;
  /// Whether float32 would take about ten times as long, as for a large model on a GPU.
  virtual bool prefers_16_bits(const ModelFiles& files) = 0;

  DeviceLock& lock() { return lock_; }

 private:
  DeviceLock lock_;
};

}  // namespace kvlens
