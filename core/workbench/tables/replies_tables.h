#pragma once

// Generated replies under each preset, beside the unquantized model's.

#include "core/measure/replies/replies.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

inline constexpr const char* kReplyTestsCaption =
    "McNemar's exact two-sided test, on the prompts where only one of a pair has the outcome.";

// In these, `labels` name the presets, and `plan` counts the unquantized model's first.
std::string replies_label(const Replies& result, size_t plan, Labels labels);
/// How many replies stay identical, keep their tool calls, and still end.
Table replies_table(const Replies& result, const std::string& model, Labels labels = {});
/// McNemar's test for each pair of plans and each outcome.
Table reply_tests_table(const Replies& result, Labels labels = {});
/// A row for each prompt, and a column for each preset.
Table prompts_table(const Replies& result, Labels labels = {});
/// "Identical", or "Differs at token 12; no valid tool call".
std::string reply_verdict(const Replies& result, size_t plan, size_t prompt);

}  // namespace kvlens
