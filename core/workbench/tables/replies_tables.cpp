#include "core/workbench/tables/replies_tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/workbench/tables/deployment_text.h"
#include "core/workbench/tables/quality_tables.h"

namespace kvlens {
namespace {

Cell share_cell(int64_t count, int64_t total) {
  return {fmt::format("{} of {}", count, total), count};
}

}  // namespace

std::string replies_label(const Replies& result, size_t plan, Labels labels) {
  return plan == 0 ? "Unquantized"
                   : preset_cell(labels, plan - 1, result.by_plan[plan].plan.name).text;
}

Table replies_table(const Replies& result, const std::string& model, Labels labels) {
  Table table{
      .title = title_for("Replies", model),
      .caption = fmt::format("Greedy replies of up to {} tokens, to {} prompt{}. Measured on {}.",
                             result.most_tokens, result.prompts.size(),
                             result.prompts.size() == 1 ? "" : "s", result.provenance)};
  const size_t presets = result.by_plan.size() - 1;
  const auto add_kept = [&](Column column, Outcome outcome) {
    column.kind = Column::Kind::compound;
    table.add_by_row(std::move(column), presets, [&](size_t i) {
      return share_cell(result.kept(i + 1, outcome), result.kept(0, outcome));
    });
  };
  table.add_by_row(preset_column(), presets, [&](size_t i) {
    return preset_cell(labels, i, result.by_plan[i + 1].plan.name);
  });
  add_kept({"Identical", "Replies that equal the unquantized model's, token for token"},
           Outcome::identical);
  table.add_by_row({"First difference",
                    "The median number of the first token that differs, among the replies that do"},
                   presets,
                   [&](size_t i) { return fixed_cell(result.median_first_difference(i + 1), 0); });
  if (result.has_tool_calls()) {
    add_kept({"Calls still valid",
              "Of the unquantized model's replies with valid tool calls, those where the preset's "
              "are valid too"},
             Outcome::valid_call);
    add_kept({"Calls still equal", "Of the same replies, those with the same tools and arguments"},
             Outcome::equal_call);
  }
  table.add_by_row({"No longer end",
                    "Of the unquantized model's replies that end within the limit, those where the "
                    "preset's do not",
                    Column::Kind::compound},
                   presets, [&](size_t i) {
                     const int64_t ended = result.kept(0, Outcome::ends);
                     return share_cell(ended - result.kept(i + 1, Outcome::ends), ended);
                   });
  table.notes = result.notes;
  std::vector<std::vector<std::string>> notes;
  for (const PlanReplies& own : std::span(result.by_plan).subspan(1)) {
    notes.push_back({arithmetic_sentence(own.plan)});
    std::ranges::copy(own.fit_notes, std::back_inserter(notes.back()));
  }
  table.add_row_notes(notes);
  return table;
}

Table reply_tests_table(const Replies& result, Labels labels) {
  Table table{
      .caption = kReplyTestsCaption,
      .columns = {Column::of_text("Pair"),
                  Column::of_text("Outcome", "What a reply may achieve"),
                  {"Only first", "Prompts where only the first has the outcome"},
                  {"Only second", "Prompts where only the second has the outcome"},
                  {"McNemar's p", "How likely so uneven a split is if both are equally good"},
                  Column::of_text("Significant", "Whether p is under 0.05")}};
  for (const PairedTest& test : result.paired_tests()) {
    constexpr std::array kTitles{"identical reply", "valid tool call", "equal tool call",
                                 "reply ends"};
    table.rows.push_back({{replies_label(result, test.first, labels) + " vs. " +
                           replies_label(result, test.second, labels)},
                          {kTitles[static_cast<size_t>(test.outcome)]},
                          count_cell(test.counts.only_first),
                          count_cell(test.counts.only_second),
                          number_cell(test.counts.p),
                          {test.counts.p < kSignificance ? "yes" : "no"}});
  }
  return table;
}

std::string reply_verdict(const Replies& result, size_t plan, size_t prompt) {
  const Reply& exact = result.by_plan.front().replies[prompt];
  const Reply& own = result.by_plan[plan].replies[prompt];
  if (plan == 0)
    return fmt::format("{} tokens{}", own.tokens, own.has_ended ? "" : ", cut off at the limit");
  if (!own.difference) return "Identical";
  std::string words = fmt::format("Differs at token {}", own.difference->token + 1);
  if (!exact.tool_calls.empty()) {
    words += own.tool_calls.empty()               ? "; no valid tool call"
             : own.tool_calls == exact.tool_calls ? "; same tool call"
                                                  : "; another tool call";
  }
  return exact.has_ended && !own.has_ended ? words + "; no longer ends" : words;
}

Table prompts_table(const Replies& result, Labels labels) {
  Table table;
  table.add(Column::of_text("Prompt"), result.prompts,
            [](const Prompt& prompt) { return Cell{prompt.name}; });
  for (size_t plan = 1; plan < result.by_plan.size(); ++plan) {
    table.add_by_row(Column::of_text(replies_label(result, plan, labels)), result.prompts.size(),
                     [&](size_t prompt) { return Cell{reply_verdict(result, plan, prompt)}; });
  }
  return table;
}

}  // namespace kvlens
