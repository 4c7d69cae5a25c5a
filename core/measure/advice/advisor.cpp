#include "core/measure/advice/advisor.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/deploy/engines/compatibility.h"

namespace kvlens {
namespace {

/// With fewer, all of the corpus judges, and the search runs on the model-written text.
constexpr int64_t kFewestJudgedTokens = 512;
constexpr int kAdviceTrials = 80;
/// A tuned plan that misses the goal is searched again with a tighter budget.
constexpr int kMostSearches = 3;
/// A skip list gains nothing from less spare room than this.
constexpr double kLeastSlack = 1.01;

int64_t bytes_of(const Candidate& candidate, const Deployment& deployment) {
  return allocation(candidate.plan, deployment, deployment.context).bytes;
}

/// The stock plans whose codecs, with some layers left unquantized, may meet the goal better.
std::vector<const Candidate*> worth_tuning(const Advice& advice) {
  const AdviceQuestion& question = advice.question;
  if (question.engine().loads_plans()) return {};  // it has a width for each size, and `tune`
  int64_t to_beat = 0;
  bool is_exact_enough = false;
  for (const Candidate& own : advice.candidates) {
    if (!advice.meets_goal(own)) continue;
    to_beat = std::max(to_beat, own.capacity.tokens);
    is_exact_enough |= own.kl() == 0;
  }
  if (!question.goal.seeks_most) to_beat = advice.needed_tokens;
  std::vector<const Candidate*> bases;
  if (is_exact_enough && !question.goal.seeks_most) return bases;
  for (const Candidate& own : advice.candidates) {
    if (!own.is_served || !own.plan.layers.front().has_codec() ||
        static_cast<double>(own.capacity.tokens) < kLeastSlack * static_cast<double>(to_beat))
      continue;
    const EngineSetting setting =
        check_compatibility(own.plan, question.engine(), question.options).setting;
    if (setting.can_skip_layers || setting.family != 0) bases.push_back(&own);
  }
  return bases;
}

/// The bytes of one sequence with which the goal's sequences would just fit, if sizes were linear.
double byte_budget(const Advice& advice, const Candidate& base) {
  const Deployment& deployment = advice.question.deployment();
  const Allocation size = allocation(base.plan, deployment, deployment.context);
  const double slack =
      static_cast<double>(base.capacity.tokens) / static_cast<double>(advice.goal_tokens());
  return std::max(static_cast<double>(size.bytes + size.state_bytes) * slack -
                      static_cast<double>(size.state_bytes),
                  static_cast<double>(size.bytes));
}

/// "int4_per_token_head_skip3", after the stock plan that it starts from.
std::string name_for(const Candidate& tuned, std::span<const Candidate* const> bases) {
  const auto base = std::ranges::find(bases, tuned.preset.codecs,
                                      [](const Candidate* own) { return own->preset.codecs; });
  if (base == bases.end() || tuned.preset.ignore.empty()) return "tuned";
  return fmt::format("{}_skip{}", (*base)->preset.name,
                     layers_where(tuned.plan, &LayerPlan::ignored).size());
}

}  // namespace

CorpusNeed Advisor::Lengths::need() const {
  const int64_t scored = TextSplit::most_tokens(trial, judged) + kSpareTokens;
  return {.tokens = scored, .scored = scored, .documents = TextSplit::kParts + 1};
}

Advisor::Advisor(LanguageModel& model, const Corpus& corpus, Lengths lengths)
    : model_(model), provenance_(model.provenance(corpus.name)) {
  const ModelFiles& files = model.files();
  const auto [trial_tokens, wanted, context] = lengths;
  std::optional<TextSplit> split = TextSplit::of(corpus, trial_tokens, wanted);
  const bool searches_elsewhere =
      !split || (corpus.scored_count(split->held_out) < std::min(wanted, kFewestJudgedTokens) &&
                 files.tokenizer);
  const TokenRange judged = searches_elsewhere ? corpus.start_with(wanted, corpus.all())
                                               : corpus.start_with(wanted, split->held_out);
  const FitText fit_text = fit_text_for(corpus, judged.end, judged.end / 3, files);
  calibrator_ = std::make_unique<Calibrator>(model, fit_text, context);
  judge_ =
      std::make_unique<Evaluator>(model, *calibrator_, corpus, judged, context, Batching::together);

  if (searches_elsewhere && !files.tokenizer) return;
  const Corpus borrowed =
      searches_elsewhere ? files.tokenized(anthology_text(), kAnthologyName) : Corpus();
  if (searches_elsewhere) {
    split = TextSplit::of(borrowed, trial_tokens);
    search_note_ =
        fmt::format("The skip list was searched on {}, as {} is too short to spare any of it.",
                    borrowed.name, corpus.name);
  }
  if (!split) return;
  // The search never sees the judged text.
  if (!searches_elsewhere) split->held_out = split->refinement;
  tuner_ = std::make_unique<Tuner>(model, searches_elsewhere ? borrowed : corpus, *split, fit_text);
}

std::optional<Candidate> Advisor::tuned_for(const Advice& advice, const Progress& progress) {
  const AdviceQuestion& question = advice.question;
  const Deployment& deployment = question.deployment();
  const std::vector<const Candidate*> bases = worth_tuning(advice);
  if (bases.empty() || !tuner_) return std::nullopt;
  Goal goal{{&question.engine(), question.options}, {}, deployment.context, kAdviceTrials};
  for (const Candidate* base : bases) goal.scope.candidates.push_back(base->preset.codecs);
  const Candidate& smallest = **std::ranges::max_element(
      bases, {}, [](const Candidate* own) { return own->capacity.tokens; });
  goal.budget = question.goal.seeks_most
                    ? Budget{Budget::Kind::kl, question.goal.max_kl.value_or(0)}
                    : Budget{Budget::Kind::gibibytes, byte_budget(advice, smallest) / 0x1p30};

  std::optional<Candidate> tuned;
  for (int search = 0; search < kMostSearches; ++search) {
    try {
      const Tuning tuning = tuner_->search(
          goal, [](const Tuning&) {}, progress);
      tuned = candidate_for(Candidate::Kind::tuned, tuning.chosen.value().preset, advice,
                            model_.shape());
    } catch (const OutOfReach&) {
      break;
    }
    tuned->plan.name = tuned->preset.name = name_for(*tuned, bases);
    if (!advice.has_room(*tuned) && !question.goal.seeks_most) {
      goal.budget.limit = static_cast<double>(bytes_of(*tuned, deployment) - 1) / 0x1p30;
      continue;
    }
    tuned->quality = judge_->evaluate(tuned->plan, progress.renamed("Measuring the tuned plan"));
    if (advice.meets_goal(*tuned) || !question.goal.seeks_most) break;
    // The search's windows are short, and KL grows with the length.
    goal.budget.limit *= 0.9 * question.goal.max_kl.value_or(0) / tuned->quality->kl_interval.high;
  }
  const auto is_known = [&](const Candidate& own) { return own.plan.acts_like(tuned->plan); };
  return tuned && tuned->quality && std::ranges::none_of(advice.candidates, is_known)
             ? tuned
             : std::nullopt;
}

std::optional<Candidate> Advisor::plugin_for(const Advice& advice, const Progress& progress) {
  const bool seeks_most = advice.question.goal.seeks_most;
  std::vector<Candidate> plans = plugin_candidates(advice, model_.shape());
  if (advice.recommended) {
    const Candidate& best = advice.candidates[*advice.recommended];
    std::erase_if(plans, [&](const Candidate& own) {
      return seeks_most ? own.capacity.tokens <= best.capacity.tokens : best.kl() == 0;
    });
  }
  if (plans.empty()) return std::nullopt;
  const auto meets_goal = [&](Candidate& own) {
    calibrate_candidate(own, model_.shape(), [&](Side side, const Codec& codec) {
      return calibrator_->calibration_for(side, codec, progress);
    });
    own.quality = judge_->evaluate(own.plan, progress.renamed("Measuring the plugin's plan"));
    return advice.meets_goal(own);
  };
  // KL falls as the width grows, so few plans need measuring.
  if (!seeks_most) plans.resize(1);
  const auto end = std::partition_point(plans.begin(), plans.end(), meets_goal);
  return end == plans.begin() ? plans.front() : *std::prev(end);
}

Advice Advisor::advise(const AdviceQuestion& question, const Publish& publish,
                       const Progress& progress) {
  Advice advice = estimated_advice(question, model_.shape(), [&](Side side, const Codec& codec) {
    return calibrator_->calibration_for(side, codec, progress);
  });
  std::vector<Plan> plans(advice.candidates.size());
  std::ranges::transform(advice.candidates, plans.begin(), &Candidate::plan);
  const std::vector<SharedQuality> qualities = judge_->evaluate(
      plans, progress.renamed(fmt::format("Measuring {}'s settings", question.engine().title)));
  for (size_t i = 0; i < plans.size(); ++i) advice.candidates[i].quality = qualities[i];
  publish(advice);

  if (std::optional<Candidate> tuned = tuned_for(advice, progress)) {
    advice.candidates.push_back(std::move(*tuned));
    if (!search_note_.empty()) advice.notes.push_back(search_note_);
    publish(advice);
  }
  for (const Yardstick yardstick :
       {Yardstick::bfloat16, Yardstick::q8_0_weights, Yardstick::q4_0_weights}) {
    if (yardstick == Yardstick::bfloat16 && model_.files().dtype == DType::bfloat16) continue;
    advice.yardsticks[yardstick] =
        judge_->kl_of(yardstick, progress.renamed("Measuring rounded weights, for scale"));
  }
  advice.decide();
  advice.plugin = plugin_for(advice, progress);
  advice.provenance = provenance_;
  return advice;
}

}  // namespace kvlens
