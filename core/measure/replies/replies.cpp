#include "core/measure/replies/replies.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/measure/quality/cache_audit.h"
#include "core/measure/replies/tool_calls.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

Reply reply_of(const Continuation& own, const std::vector<int64_t>& exact, const Prompt& prompt,
               const Tokenizer& tokenizer) {
  const std::span<const int64_t> ids = own.tokens;
  const std::span<const int64_t> shown = ids.first(ids.size() - (own.has_ended ? 1 : 0));
  Reply reply{tokenizer.bytes_of(shown), std::ssize(ids), own.has_ended};
  reply.tool_calls = valid_tool_calls(tokenizer.bytes_of(ids), prompt.tools);
  const size_t same = std::ranges::mismatch(ids, exact).in1 - ids.begin();
  if (same == ids.size()) return reply;
  const auto bytes_before = [&](size_t token) {
    return std::ssize(tokenizer.bytes_of(shown.first(std::min(token, shown.size()))));
  };
  reply.difference = {static_cast<int64_t>(same), {bytes_before(same), bytes_before(same + 1)}};
  return reply;
}

/// A plan on its way through the model.
struct Job {
  PlanReplies result;
  FittedPlan fitted{};
  size_t first_row = 0;  // an exact plan has the exact model's rows
};

Job job_for(const Plan& plan, LanguageModel& model, Calibrator& calibrator,
            const Progress& progress) {
  const Plan calibrated = calibrator.completed(plan, progress);
  return {{plan, {}, calibration_notes(calibrated)}, fitted_plan(calibrated, model.files())};
}

}  // namespace

int default_prompt_count(Device device) { return device == Device::cuda ? 64 : 16; }

std::vector<bool> Replies::outcomes(size_t plan, Outcome outcome) const {
  std::vector<bool> all;
  for (const Reply& reply : by_plan[plan].replies) {
    const Reply& exact = by_plan.front().replies[all.size()];
    const bool has_call = !reply.tool_calls.empty();
    switch (outcome) {
      case Outcome::identical: all.push_back(!reply.difference); break;
      case Outcome::valid_call: all.push_back(has_call); break;
      case Outcome::equal_call:
        all.push_back(has_call && reply.tool_calls == exact.tool_calls);
        break;
      case Outcome::ends: all.push_back(reply.has_ended); break;
    }
  }
  return all;
}

int64_t Replies::kept(size_t plan, Outcome outcome) const {
  const std::vector<bool> exact = outcomes(0, outcome);
  return std::ranges::count(exact, true) - paired_counts(exact, outcomes(plan, outcome)).only_first;
}

std::optional<double> Replies::median_first_difference(size_t plan) const {
  std::vector<double> tokens;
  for (const Reply& reply : by_plan[plan].replies) {
    if (reply.difference) tokens.push_back(static_cast<double>(reply.difference->token + 1));
  }
  return tokens.empty() ? std::nullopt : std::optional(quantile(tokens, 0.5));
}

bool Replies::differs(size_t prompt) const {
  return std::ranges::any_of(
      by_plan, [=](const PlanReplies& own) { return own.replies[prompt].difference.has_value(); });
}

bool Replies::has_tool_calls() const {
  return std::ranges::any_of(prompts, [](const Prompt& prompt) { return !prompt.tools.empty(); });
}

std::vector<PairedTest> Replies::paired_tests() const {
  using enum Outcome;
  std::vector<PairedTest> tests;
  for (size_t first = 0; first < by_plan.size(); ++first) {
    for (size_t second = first + 1; second < by_plan.size(); ++second) {
      for (const Outcome outcome : {identical, valid_call, equal_call, ends}) {
        const bool is_by_definition = first == 0 && (outcome == identical || outcome == equal_call);
        if (is_by_definition ||
            ((outcome == valid_call || outcome == equal_call) && !has_tool_calls()))
          continue;
        tests.push_back({first, second, outcome,
                         paired_counts(outcomes(first, outcome), outcomes(second, outcome))});
      }
    }
  }
  return tests;
}

Replies generate_replies(LanguageModel& model, Calibrator& calibrator, const Prompts& prompts,
                         const std::string& text_name, int64_t most_tokens,
                         std::span<const Plan> plans, const Progress& progress) {
  Preset exact;
  exact.name = "baseline";
  std::vector<Job> jobs{job_for(resolve(exact, model.shape()), model, calibrator, progress)};
  for (const Plan& plan : plans) jobs.push_back(job_for(plan, model, calibrator, progress));
  std::vector<Generation> rows;
  for (Job& job : jobs) {
    if (!rows.empty() && std::ranges::all_of(job.fitted, &FittedLayer::is_exact)) continue;
    job.first_row = rows.size();
    for (const Prompt& prompt : prompts.all) rows.push_back({&prompt.ids, &job.fitted, true});
  }
  const std::vector<Continuation> generated =
      model.generate(rows, {most_tokens, prompts.stop_ids}, progress);

  const Tokenizer& tokenizer = model.files().required_tokenizer("generating replies");
  Replies result{model.provenance(text_name), prompts.all, most_tokens, {}, prompts.notes};
  for (Job& job : jobs) {
    const Plan& plan = job.result.plan;
    CacheAudit audit(plan);
    for (size_t i = 0; i < prompts.all.size(); ++i) {
      const Continuation& own = generated[job.first_row + i];
      job.result.replies.push_back(reply_of(own, generated[i].tokens, prompts.all[i], tokenizer));
      // The last token is never fed back.
      audit.add(own.log, plan, std::ssize(prompts.all[i].ids) + std::ssize(own.tokens) - 1);
    }
    audit.check(plan);
    if (!result.by_plan.empty()) job.result.warnings = audit.warnings(plan);
    result.by_plan.push_back(std::move(job.result));
  }
  if (const int64_t cut = std::ssize(result.prompts) - result.kept(0, Outcome::ends);
      2 * cut > std::ssize(result.prompts) && prompts.are_chats) {
    result.notes.push_back(
        fmt::format("{} of the unquantized model's {} replies do not end within {} tokens. Allow "
                    "longer replies to see whether a preset's still end.",
                    cut, result.prompts.size(), most_tokens));
  }
  return result;
}

}  // namespace kvlens
