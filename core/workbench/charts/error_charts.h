#pragma once

// One preset's errors, as measured on a capture.

#include "core/measure/errors/head_errors.h"
#include "core/workbench/charts/by_layer.h"

namespace kvlens {

/// The selected metric in each head. An ignored layer shows what quantizing it would do.
Map error_map(const Focus& focus, const Analysis& analysis);
/// All of the selected head's figures, in a line.
std::string head_summary(const Focus& focus, const Analysis& analysis);

// The selected head's values and their error.
Chart channel_error_chart(const Focus& focus, const HeadErrors& head);
Chart token_error_chart(const Focus& focus, const HeadErrors& head);

// The shares of the selected side that its fixed scales lose, in each KV head.
Map clipped_map(const Focus& focus, const Analysis& analysis);
Map flushed_map(const Focus& focus, const Analysis& analysis);

}  // namespace kvlens
