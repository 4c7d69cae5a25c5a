#pragma once

#include "core/measure/sensitivity/sensitivity_meter.h"
#include "core/workbench/display/table.h"

namespace kvlens {

/// Each layer's share of a plan's KL, and the heads that have most.
std::vector<Table> sensitivity_tables(const PlanSensitivity& sensitivity, const std::string& label,
                                      const std::string& model);

}  // namespace kvlens
