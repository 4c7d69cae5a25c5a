#pragma once

#include <optional>
#include <string>

#include "core/measure/quality/evaluator.h"

namespace kvlens {

/// Why a result does not show that its plan's mean KL is within `limit`; nothing if it does. A text
/// too short to reach a codec shows nothing about it. `context` is the model's.
std::optional<std::string> kl_limit_failure(const Quality& quality, double limit, int64_t context);

}  // namespace kvlens
