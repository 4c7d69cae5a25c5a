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

RepliesPart run_replies(LanguageModel& model, Calibrator& calibrator, const Prompts& prompts,
                        const std::string& text_name, int64_t most_tokens,
                        std::span<const Plan> plans, Shard shard, const Progress& progress) {
  RepliesPart part{{model.provenance(text_name), prompts.all, most_tokens, {}, prompts.notes},
                   prompts.are_chats};
  std::vector<FittedPlan> fitted;
  for (const Plan& plan : plans) {
    const Plan calibrated = calibrator.completed(plan, progress);
    part.result.by_plan.push_back({plan, {}, calibration_notes(calibrated)});
    fitted.push_back(fitted_plan(calibrated, model.files()));
  }
  std::vector<int64_t> lengths(prompts.all.size());
  std::ranges::transform(prompts.all, lengths.begin(),
                         [=](const Prompt& one) { return std::ssize(one.ids) + most_tokens; });
  const std::vector<int64_t> own = shard.items(lengths);

  std::vector<Generation> rows;
  std::vector<size_t> first_rows;  // an exact plan has the exact model's rows
  for (const FittedPlan& plan : fitted) {
    const bool is_known = !rows.empty() && std::ranges::all_of(plan, &FittedLayer::is_exact);
    first_rows.push_back(is_known ? 0 : rows.size());
    if (is_known) continue;
    for (const int64_t prompt : own) rows.push_back({&prompts.all[prompt].ids, &plan, true});
  }
  const std::vector<Continuation> generated =
      model.generate(rows, {most_tokens, prompts.stop_ids}, progress);

  const Tokenizer& tokenizer = model.files().required_tokenizer("generating replies");
  for (size_t i = 0; i < own.size(); ++i) {
    for (const size_t first : first_rows) {
      const Continuation& one = generated[first + i];
      part.replies[own[i]].emplace_back(
          reply_of(one, generated[i].tokens, prompts.all[own[i]], tokenizer), one.log);
    }
  }
  return part;
}

Replies replies_of(const RepliesPart& whole) {
  Replies result = whole.result;
  for (size_t i = 0; i < result.by_plan.size(); ++i) {
    PlanReplies& own = result.by_plan[i];
    CacheAudit audit(own.plan);
    for (const auto& [prompt, by_plan] : whole.replies) {
      const auto& [reply, log] = by_plan[i];
      own.replies.push_back(reply);
      // The last token is never fed back.
      audit.add(log, own.plan, std::ssize(result.prompts[prompt].ids) + reply.tokens - 1);
    }
    audit.check(own.plan);
    if (i > 0) own.warnings = audit.warnings(own.plan);
  }
  if (const int64_t cut = std::ssize(result.prompts) - result.kept(0, Outcome::ends);
      2 * cut > std::ssize(result.prompts) && whole.are_chats) {
    result.notes.push_back(
        fmt::format("{} of the unquantized model's {} replies do not end within {} tokens. Allow "
                    "longer replies to see whether a preset's still end.",
                    cut, result.prompts.size(), result.most_tokens));
  }
  return result;
}

}  // namespace kvlens
