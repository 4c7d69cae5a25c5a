#pragma once

#include "core/deploy/import/import.h"
#include "core/plan/preset/plan.h"

namespace kvlens {

/// All that is wrong with a source on this model, by line. It reads no weights and runs nothing.
std::vector<Diagnostic> audit(const Imported& imported, const ModelShape& shape);

/// The preset's plan, with its warnings and errors at their places in the source.
Plan audited_plan(const Imported& imported, const ModelShape& shape);

}  // namespace kvlens
