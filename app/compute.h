#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/workbench/compute.h"

namespace kvlens {

enum class DeviceChoice { automatic, cpu, cuda };
inline const std::map<std::string, DeviceChoice> kDeviceChoices{
    {"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}};

/// CUDA or the CPU, with LibTorch for the model. It looks for the GPU at its first use, so a
/// command that needs no device starts at once.
std::shared_ptr<Compute> make_compute(DeviceChoice choice);

}  // namespace kvlens
