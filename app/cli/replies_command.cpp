#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/job_results.h"
#include "app/cli/json_results.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/deploying.h"
#include "core/workbench/tables/quality_tables.h"
#include "core/workbench/tables/replies_tables.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

ordered_json plan_replies_json(const Replies& result, size_t plan) {
  const PlanReplies& own = result.by_plan[plan];
  ordered_json all = ordered_json::array();
  for (const Reply& reply : own.replies) {
    all.push_back(
        {{"text", reply.text},
         {"tokens", reply.tokens},
         {"ended", reply.has_ended},
         {"first_difference", reply.difference ? ordered_json(reply.difference->token) : nullptr},
         {"tool_calls", reply.tool_calls}});
  }
  return {{"preset", own.plan.name},
          {"target", target_name(own.plan)},
          {"identical", result.kept(plan, Outcome::identical)},
          {"valid_tool_calls", result.kept(plan, Outcome::valid_call)},
          {"equal_tool_calls", result.kept(plan, Outcome::equal_call)},
          {"no_longer_end", result.kept(0, Outcome::ends) - result.kept(plan, Outcome::ends)},
          {"calibration", own.fit_notes},
          {"warnings", own.warnings},
          {"replies", all}};
}

ordered_json replies_json(const Replies& result, const Measured& on) {
  constexpr std::array kOutcomes{"identical", "valid_tool_call", "equal_tool_call", "ends"};
  ordered_json report = run_json(on.run, on.shape);
  std::vector<std::string> warnings = on.run.notes;
  std::ranges::copy(result.notes, std::back_inserter(warnings));
  report.update({{"deployment", deployment_json(on.deployment)},
                 {"max_tokens", result.most_tokens},
                 {"warnings", warnings}});
  for (const Prompt& prompt : result.prompts)
    report["prompts"].push_back(
        {{"name", prompt.name}, {"tokens", prompt.ids.size()}, {"question", prompt.question}});
  report["baseline"] = plan_replies_json(result, 0);
  for (size_t plan = 1; plan < result.by_plan.size(); ++plan)
    report["results"].push_back(plan_replies_json(result, plan));
  for (const auto& [first, second, outcome, counts] : result.paired_tests()) {
    report["mcnemar"].push_back({{"first", result.by_plan[first].plan.name},
                                 {"second", result.by_plan[second].plan.name},
                                 {"outcome", kOutcomes[static_cast<size_t>(outcome)]},
                                 {"only_first", counts.only_first},
                                 {"only_second", counts.only_second},
                                 {"p", counts.p}});
  }
  return report;
}

std::string marked(const Reply& reply) {
  if (!reply.difference) return reply.text;
  const auto [begin, end] = reply.difference->bytes;
  return fmt::format("{}⟦{}⟧{}", reply.text.substr(0, begin), reply.text.substr(begin, end - begin),
                     reply.text.substr(end));
}

void print_differences(const Replies& result, Labels labels) {
  for (size_t i = 0; i < result.prompts.size(); ++i) {
    if (!result.differs(i)) continue;
    print_line(
        fmt::format("\n{}: {}", result.prompts[i].name, quoted_text(result.prompts[i].question)));
    for (size_t plan = 0; plan < result.by_plan.size(); ++plan) {
      const PlanReplies& own = result.by_plan[plan];
      print_line(fmt::format("  {}: {}", replies_label(result, plan, labels),
                             reply_verdict(result, plan, i)));
      if (plan == 0 || own.replies[i].difference)
        print_line("    " + quoted_text(marked(own.replies[i])));
    }
  }
}

}  // namespace

void print_result(const Replies& result, const Measured& on, const Options& options) {
  print_warnings(on.run.notes);
  for (const PlanReplies& own : result.by_plan) print_warnings(own.plan.name, own.warnings);
  if (options.json) return print_json(replies_json(result, on));
  const std::vector<std::string> labels = labels_of(on.presets, on.shape);
  print_tables(std::array{replies_table(result, provenance_name(on.shape), labels),
                          reply_tests_table(result, labels), prompts_table(result, labels)});
  if (options.details) print_differences(result, labels);
}

void replies(const Options& options) {
  auto [workbench, on] = open_with_presets(options);
  const RepliesRequest request{{},
                               on.presets,
                               quality_window(on.deployment, on.shape),
                               options.prompts,
                               options.reply_tokens};
  const Answer<RepliesRequest> answer = workbench->run(request, console_progress());
  on.run = workbench->last_run();
  print_result(answer->result, on, options);
}

}  // namespace kvlens::cli
