#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/runtime/backend/backend.h"

namespace kvlens {

enum class DeviceChoice { automatic, cpu, cuda };

inline const std::map<std::string, DeviceChoice> kDeviceChoices{
    {"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}};

/// Where the work runs.
struct Compute {
  std::shared_ptr<Backend> backend;
  Device model_device = Device::cpu;
  std::string cpu_reason;  ///< why some of it runs on the CPU; empty if none does
};

/// Throws `InputError` if CUDA is asked for and cannot be had.
Compute choose_compute(DeviceChoice choice);

/// A further one, for another thread, on a device that `choose_compute` has found usable.
std::shared_ptr<Backend> make_backend(Device device);

}  // namespace kvlens
