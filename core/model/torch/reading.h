#pragma once

#include "core/model/forward/language_model.h"
#include "core/model/torch/network.h"

namespace kvlens {

std::unique_ptr<Reading> make_reading(Network& network, Backend& backend, std::vector<int64_t> ids);

}  // namespace kvlens
