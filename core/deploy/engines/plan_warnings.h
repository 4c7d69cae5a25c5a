#pragma once

#include <string>
#include <vector>

#include "core/plan/preset/plan.h"

namespace kvlens {

/// All that a person should know of a plan at this length before anything is measured.
std::vector<std::string> plan_warnings(const Plan& plan, int64_t length);

}  // namespace kvlens
