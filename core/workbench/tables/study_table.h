#pragma once

#include "core/workbench/study/study.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

/// For each preset of the study, under its name as edited. One that was not measured has no device
/// and no errors.
std::vector<Analysis> study_analyses(const Study& study);

/// A row for each preset: its size, its mean errors and its mean KL.
Table study_table(const Study& study, Labels labels = {});

}  // namespace kvlens
