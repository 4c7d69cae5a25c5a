#pragma once

#include <optional>
#include <string>

#include "core/model/capture/capture.h"
#include "core/model/forward/model_request.h"

namespace kvlens {

/// Runs the model layer by layer and keeps what each layer caches. The tensors stay on `device`
/// if they take at most a third of its free memory.
Capture capture_model(const PreparedRun& run, Device device, const Progress& progress = {});

/// Why the forward pass cannot use CUDA, if it cannot.
std::optional<std::string> forward_cuda_problem();

}  // namespace kvlens
