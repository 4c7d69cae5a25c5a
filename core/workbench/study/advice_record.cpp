// How a study holds advice: its question, and each candidate's figures.

#include "core/workbench/study/archive.h"

namespace kvlens {
namespace {

constexpr size_t kMostCandidates = 256;
constexpr auto kCandidateKinds = std::to_array<std::string_view>({"today", "stock", "tuned"});

void record_capacity(const Archive& a, Capacity& capacity) {
  a["weight_bytes"].whole(capacity.weight_bytes, 0, Archive::kAny);
  a["room_bytes"].whole(capacity.room_bytes, 0, Archive::kAny);
  a["sequences"].whole(capacity.sequences, 0, Archive::kAny);
  a["tokens"].whole(capacity.tokens, 0, Archive::kAny);
  a["longest_context"].whole(capacity.longest_context, 0, kMaxTokens);
  a["weights_are_estimated"].flag(capacity.weights_are_estimated);
}

void record_candidate(const Archive& a, Candidate& candidate) {
  Quality quality = candidate.quality ? *candidate.quality : Quality();
  record_figures(a["quality"], candidate.preset, quality);
  candidate.plan = quality.plan;
  candidate.quality = std::make_shared<const Quality>(std::move(quality));
  a["kind"].choice(candidate.kind, kCandidateKinds);
  a["needs_build"].flag(candidate.needs_build);
  a["is_served"].flag(candidate.is_served);
  a["bits_per_value"].real(candidate.bits_per_value);
  record_capacity(a["capacity"], candidate.capacity);
  a["decode_step"].maybe_real(candidate.decode_step);
  a["prefill_rate"].maybe_real(candidate.prefill_tokens_per_second);
}

}  // namespace

void record_advice(const Archive& a, Advice& advice) {
  AdviceQuestion& question = advice.question;
  a["capacity"].maybe_real(question.goal.capacity);
  a["max_kl"].maybe_real(question.goal.max_kl);
  a["seeks_most"].flag(question.goal.seeks_most);
  record_deployment(a["deployment"], question.options.deployment);
  a["deployment"].require(question.deployment().target.engine != nullptr,
                          "a deployment with an engine");
  a["vllm_fork"].flag(question.options.vllm_fork);
  a["candidates"].list(advice.candidates, 1, kMostCandidates, record_candidate);
  a["plugin"].maybe(advice.plugin, record_candidate);
  question.today = advice.today().preset;
  a["needed_sequences"].whole(advice.needed_sequences, 1, INT64_MAX);
  a["needed_tokens"].whole(advice.needed_tokens, 1, INT64_MAX);
  a["timed_batch"].whole(advice.timed_batch, 1, kMaxBatch);
  for (const auto& [key, place] : {std::pair{"recommended", &advice.recommended},
                                   {"runner_up", &advice.runner_up},
                                   {"near_miss", &advice.near_miss},
                                   {"nearest", &advice.nearest}}) {
    a[key].maybe(*place, [&](const Archive& item, size_t& index) {
      item.whole(index, 0, std::ssize(advice.candidates) - 1);
    });
  }
  a["yardsticks"].map(advice.yardsticks, [](const Archive& item, Yardstick& yardstick, double& kl) {
    item["rounding"].choice(yardstick, kYardstickNames);
    item["kl"].real(kl);
  });
  a["provenance"].text(advice.provenance);
  a["provenance"].require(!advice.provenance.empty(), "what the advice was measured on");
  a["notes"].texts(advice.notes);
}

}  // namespace kvlens
