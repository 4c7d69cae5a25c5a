#pragma once

#include <cmath>
#include <vector>

#include "core/measure/errors/analysis.h"
#include "core/model/capture/capture.h"
#include "core/model/forward/fitted_plan.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// The queries after the engine's codec for them and then the plan's own operand, on the backend's
/// device. They must lie there, in the order of channels that the codec expects.
Tensor rounded_queries(Tensor queries, const std::optional<FittedCodec>& codec, Operand operand,
                       Backend& backend);

inline double infinite_if_nan(double value) { return std::isnan(value) ? INFINITY : value; }

/// With exact queries and probabilities. It views its arguments.
AttentionProblem attention_problem(const CapturedLayer& captured, const LayerShape& shape,
                                   const BySide<Tensor>& decoded, BySide<Keep> keep);

/// The means of `Backend::attention_error`'s result, over the queries from the position
/// `judged_from` on.
LayerErrors errors_by_head(std::vector<QueryError> rows, const CapturedLayer& captured,
                           const LayerShape& shape, int64_t judged_from);

}  // namespace kvlens
