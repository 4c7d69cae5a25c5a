#pragma once

#include <string>
#include <vector>

#include "core/base/progress.h"
#include "core/model/weights/model_stores.h"

namespace kvlens {

/// A model that some program has already downloaded.
struct LocalModel {
  std::string name;   ///< for people
  std::string model;  ///< as `ModelSource` takes it
  ModelStore store;
  std::string quantization;  ///< such as "Q4_K_M", "fp8" or "bfloat16"; may be empty
  int64_t bytes;             ///< of its weights' files; 0 if only its config is here
};

/// Those whose cache we can size, by name. It reads each one's header, and never uses the network.
std::vector<LocalModel> local_models(const Progress& progress = {});

}  // namespace kvlens
