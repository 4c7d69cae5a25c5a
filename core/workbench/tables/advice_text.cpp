#include "core/workbench/tables/advice_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/deploy/engines/compatibility.h"

namespace kvlens {
namespace {

/// Estimated times that differ by less are called equal.
constexpr double kSameSpeed = 0.03;
constexpr double kSameKl = 0.05;
/// With no command, as a report is read on other machines.
constexpr const char* kNeedsPackage = "It needs KV Lens's Python package in vLLM's environment.";

bool quantizes(const Candidate& candidate) {
  return std::ranges::any_of(candidate.plan.layers, &LayerPlan::quantized);
}

double ratio_of(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

std::string sequences_text(int64_t count, int64_t context) {
  return fmt::format("{} sequence{} of {} tokens", count_text(count), count == 1 ? "" : "s",
                     count_text(context));
}

/// "fp8", or "fp8 with layers 0, 5 unquantized"
std::string described(const Candidate& candidate) {
  if (candidate.kind != Candidate::Kind::tuned)
    return quantizes(candidate) ? candidate.preset.name : "an unquantized cache";
  const size_t suffix = candidate.preset.name.rfind("_skip");
  if (suffix == std::string::npos) return "the tuned plan (" + summary_of(candidate.plan) + ")";
  return fmt::format("{} with {} unquantized", candidate.preset.name.substr(0, suffix),
                     layer_list(layers_where(candidate.plan, &LayerPlan::ignored)));
}

std::string goal_text(const Advice& advice) {
  const auto& [capacity, max_kl, seeks_most] = advice.question.goal;
  const Deployment& deployment = advice.question.deployment();
  const std::string room = sequences_text(advice.needed_sequences, deployment.context);
  std::string goal = capacity
                         ? fmt::format("{:g} times today's capacity, which is {}", *capacity, room)
                         : "room for " + room;
  if (seeks_most)
    goal = fmt::format("the most sequences of {} tokens", count_text(deployment.context));
  if (max_kl) goal += fmt::format(", with a mean KL under {:g}", *max_kl);
  return fmt::format("The goal is {}, with {} on {} × {}. Today it runs {}.", goal,
                     advice.question.engine().title, deployment.gpus, deployment.gpu.title,
                     described(advice.today()));
}

std::string capacity_text(const Advice& advice, const Candidate& own) {
  const Deployment& deployment = advice.question.deployment();
  const Capacity& today = advice.today().capacity;
  std::string words = "There is room for an estimated " +
                      sequences_text(own.capacity.sequences, deployment.context);
  const bool is_today = &own == &advice.today();
  if (!is_today) {
    words += ", against " + count_text(today.sequences) + " today";
    if (today.tokens > 0)
      words += fmt::format(". That is {:.2f} times as many tokens",
                           ratio_of(own.capacity.tokens, today.tokens));
  }
  if (advice.question.goal.capacity && own.capacity.longest_context == today.longest_context)
    return words + ".";
  words += fmt::format(
      ". With {}, a context of up to {} tokens fits",
      deployment.batch == 1 ? "one sequence" : count_text(deployment.batch) + " sequences",
      count_text(own.capacity.longest_context));
  if (is_today) return words + ".";
  return words + (own.capacity.longest_context == today.longest_context
                      ? ", as today."
                      : ", against " + count_text(today.longest_context) + " today.");
}

/// `time` is a multiple of today's.
std::string speed_change(double time) {
  if (std::abs(time - 1) < kSameSpeed) return "as fast as today";
  if (time > 2) return fmt::format("{:.1f} times as slow as today", time);
  return fmt::format("{:.0f}% {} than today", 100 * std::abs(1 / time - 1),
                     time < 1 ? "faster" : "slower");
}

std::string speed_text(const Advice& advice, const Candidate& own) {
  const Candidate& today = advice.today();
  const Deployment& deployment = advice.question.deployment();
  if (&own == &today) return "It stays as it is.";
  if (!own.decode_step || !today.decode_step) {
    return fmt::format(
        "It is not known, as KV Lens has no timings of {} for this model on this GPU. Time it "
        "before you switch.",
        advice.question.engine().title);
  }
  std::string words =
      fmt::format("Decoding {} is {}: an estimated {} a step, against {}.",
                  workload_text(advice.timed_batch, deployment.context),
                  speed_change(*own.decode_step / *today.decode_step),
                  duration_text(*own.decode_step), duration_text(*today.decode_step));
  if (own.prefill_tokens_per_second && today.prefill_tokens_per_second)
    words += fmt::format(" Prefill is {}.", speed_change(*today.prefill_tokens_per_second /
                                                         *own.prefill_tokens_per_second));
  return words;
}

std::string quality_text(const Advice& advice, const Candidate& own) {
  if (!quantizes(own)) return "Nothing is lost, as the cache is not quantized.";
  const Quality& quality = *own.quality;
  const int64_t context = advice.question.deployment().context;
  std::string words = fmt::format("The mean KL is {}, measured at ", number_text(quality.kl_mean));
  words += quality.window < context
               ? fmt::format("up to {} tokens; it is often higher at the {} that you serve.",
                             count_text(quality.window), count_text(context))
               : fmt::format("{} tokens.", count_text(quality.window));
  if (&own != &advice.today() && quantizes(advice.today()))
    words += fmt::format(" Today's is {}.", number_text(advice.today().kl()));
  return words + fmt::format(" The likeliest next token changes at {:.1f}% of the positions.",
                             100 * (1 - quality.top1_agreement));
}

std::string scale_text(const Advice& advice, const Candidate& own) {
  std::vector<std::string> figures;
  std::string above;
  std::string below;
  for (const auto& [yardstick, kl] : advice.yardsticks) {
    figures.push_back(fmt::format("{} with {}", number_text(kl), yardstick_title(yardstick)));
    if (!below.empty()) continue;
    (own.kl() < kl ? below : above) = yardstick_title(yardstick);
  }
  if (figures.empty()) return {};
  std::string words =
      fmt::format("On the same text, this model's KL is {}.", joined(figures, "; "));
  if (!quantizes(own)) return words;
  return fmt::format(
      "{} So this cache loses {}{}{}.", words, above.empty() ? "" : "more than " + above,
      above.empty() || below.empty() ? "" : ", and ", below.empty() ? "" : "less than " + below);
}

std::string build_text(const Advice& advice, const Candidate& own) {
  return own.needs_build ? fmt::format(" It needs a custom build of {} to run fast.",
                                       advice.question.engine().title)
                         : "";
}

/// `times` is a multiple of the recommended plan's.
std::string kl_change(double times) {
  if (std::abs(times - 1) < kSameKl) return ", about the same";
  if (times > 1) return fmt::format(", which is {:.1f} times as much", times);
  return times > 0.25 ? fmt::format(", which is {:.0f}% less", 100 * (1 - times))
                      : fmt::format(", which is {:.0f} times lower", 1 / times);
}

std::string room_text(const Advice& advice, const Candidate& own) {
  const Deployment& deployment = advice.question.deployment();
  const Capacity& room = own.capacity;
  const auto short_of = [](int64_t has, int64_t needed) {
    return fmt::format(", {:.0f}% short of the goal.",
                       std::max(100 * (1 - ratio_of(has, needed)), 1.0));
  };
  if (!advice.question.goal.capacity && room.longest_context < deployment.context)
    return fmt::format("It fits a context of {} tokens", count_text(room.longest_context)) +
           short_of(room.longest_context, deployment.context);
  return fmt::format("It has room for {} sequence{}", count_text(room.sequences),
                     room.sequences == 1 ? "" : "s") +
         (advice.has_room(own) ? "." : short_of(room.tokens, advice.goal_tokens()));
}

std::string alternative_text(const Advice& advice, const Candidate& own, const Candidate& best) {
  std::string words = fmt::format("{} has a KL of {}", described(own), number_text(own.kl()));
  if (own.kl() > 0 && best.kl() > 0) words += kl_change(own.kl() / best.kl());
  words += ". " + room_text(advice, own);
  if (own.decode_step && best.decode_step)
    words += fmt::format(" A decode step takes {}, against {}.", duration_text(*own.decode_step),
                         duration_text(*best.decode_step));
  return (quantizes(own) ? words : sentence_case(words)) + build_text(advice, own);
}

/// How the plugin's plan stands to the recommended one.
std::string plugin_figures(const Advice& advice, const Candidate& own) {
  const Candidate* best = advice.recommended ? &advice.candidates[*advice.recommended] : nullptr;
  std::string words = fmt::format("With KV Lens's plugin, {} has a KL of {}", own.preset.name,
                                  number_text(own.kl()));
  if (best != nullptr && own.kl() > 0 && best->kl() > 0) words += kl_change(own.kl() / best->kl());
  words += ". It has room for an estimated " +
           sequences_text(own.capacity.sequences, advice.question.deployment().context);
  if (best == nullptr) return words + ".";
  words += fmt::format(", against {}.", count_text(best->capacity.sequences));
  if (!own.decode_step || !best->decode_step) return words;
  return words + fmt::format(" A decode step takes an estimated {}, against {}.",
                             duration_text(*own.decode_step), duration_text(*best->decode_step));
}

std::string plugin_text(const Advice& advice) {
  if (advice.question.engine().loads_plans())
    return fmt::format("A plan that is tuned for these bytes usually loses less. {}",
                       kNeedsPackage);
  if (!advice.plugin) return {};
  const std::string figures = plugin_figures(advice, *advice.plugin);
  if (!advice.meets_goal(*advice.plugin)) return figures + " That does not meet the goal.";
  if (!advice.plugin_gains()) return figures + " That is too little gain for another package.";
  return fmt::format("{}{} {}", figures, advice.recommended ? "" : " That meets the goal.",
                     kNeedsPackage);
}

std::string headline_for(const Advice& advice, const Candidate& best) {
  const std::string_view engine = advice.question.engine().title;
  if (best.kind == Candidate::Kind::today)
    return fmt::format("Keep {}, as today: it meets the goal, and nothing does better.",
                       described(best));
  if (best.kind == Candidate::Kind::tuned) return fmt::format("Serve {}.", described(best));
  return fmt::format("Serve {}, a stock setting of {}.{}", described(best), engine,
                     build_text(advice, best));
}

std::string what_would_help(const Advice& advice) {
  const Capacity& today = advice.today().capacity;
  if (today.room_bytes == 0) {
    return fmt::format(
        "The weights alone take {}, which leaves no room for a cache. Use smaller weights, or more "
        "GPUs.",
        byte_size(today.weight_bytes));
  }
  if (advice.is_measured() && std::ranges::none_of(advice.candidates, [](const Candidate& own) {
        return own.is_served && quantizes(own);
      }))
    return fmt::format("{} cannot quantize this model's cache on this GPU. Try another engine.",
                       advice.question.engine().title);
  const bool has_room = std::ranges::any_of(advice.candidates, [&](const Candidate& own) {
    return own.is_served && advice.has_room(own);
  });
  return has_room ? "Allow a higher KL, or ask for less room."
                  : "Ask for fewer or shorter sequences, or use smaller weights or more GPUs.";
}

AdviceText estimates_text(const Advice& advice) {
  const auto fitting = std::ranges::count_if(advice.candidates, [&](const Candidate& own) {
    return own.is_served && advice.has_room(own);
  });
  AdviceText text{
      fmt::format("{} of {} plans that {} can serve {} the room.",
                  fitting == 0 ? "None" : std::to_string(fitting), advice.candidates.size(),
                  advice.question.engine().title, fitting > 1 ? "have" : "has"),
      goal_text(advice)};
  text.points.push_back({"Today", capacity_text(advice, advice.today())});
  text.points.push_back(
      fitting == 0
          ? AdviceText::Point{"What would help", what_would_help(advice)}
          : AdviceText::Point{
                "Next", "Advice measures each plan's quality on your text, and recommends one."});
  return text;
}

}  // namespace

std::string yardstick_title(Yardstick yardstick) {
  constexpr std::array kTitles{"bf16 rounding", "8-bit weights", "4-bit weights"};
  return kTitles[static_cast<size_t>(yardstick)];
}

std::vector<Candidate> shown_candidates(const Advice& advice) {
  std::vector<Candidate> all = advice.candidates;
  if (advice.plugin) all.push_back(*advice.plugin);
  return all;
}

std::string candidate_name(const Candidate& candidate) {
  return quantizes(candidate) ? candidate.preset.name : "unquantized";
}

AdviceText advice_text(const Advice& advice) {
  if (!advice.is_measured()) return estimates_text(advice);
  AdviceText text{
      fmt::format("Nothing that {} can serve meets this goal.", advice.question.engine().title),
      goal_text(advice)};
  const auto add = [&](const char* topic, std::string sentences) {
    if (!sentences.empty()) text.points.push_back({topic, std::move(sentences)});
  };
  if (!advice.recommended) add("What would help", what_would_help(advice));
  const std::optional<size_t> shown = advice.recommended ? advice.recommended : advice.nearest;
  if (!advice.recommended && advice.plugin) add("Plugin", plugin_text(advice));
  if (!shown || advice.today().capacity.room_bytes == 0) return text;
  const Candidate& best = advice.candidates[*shown];
  if (advice.recommended) text.headline = headline_for(advice, best);
  if (!advice.recommended)
    add("Nearest",
        fmt::format("The nearest plan is {}.{}", described(best), build_text(advice, best)));
  add("Capacity", capacity_text(advice, best));
  add("Speed", speed_text(advice, best));
  add("Quality", quality_text(advice, best));
  add("For scale", scale_text(advice, best));
  if (advice.near_miss)
    add("Near miss", alternative_text(advice, advice.candidates[*advice.near_miss], best));
  if (advice.runner_up)
    add("Runner-up", alternative_text(advice, advice.candidates[*advice.runner_up], best));
  if (advice.recommended && !advice.runner_up) add("Runner-up", "No other plan meets the goal.");
  if (advice.recommended) add("Plugin", plugin_text(advice));
  return text;
}

}  // namespace kvlens
