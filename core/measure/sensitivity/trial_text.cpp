#include "core/measure/sensitivity/trial_text.h"

#include <algorithm>
#include <cmath>

#include "core/base/token_ranges.h"

namespace kvlens {

TrialText::TrialText(LanguageModel& model, const Corpus& corpus, TokenRange part, int64_t window,
                     GradientEffort effort, Shard shard)
    : effort_(effort) {
  std::vector<Window> windows;
  std::vector<int64_t> lengths;
  for (const TokenRange piece : corpus.pieces(part, window)) {
    Window own = corpus.window(piece);
    if (own.scored.empty()) continue;
    longest_window_ = std::max(longest_window_, lengths.emplace_back(std::ssize(own.ids)));
    scored_ += tokens_in(own.scored);
    windows.push_back(std::move(own));
  }
  for (const int64_t i : shard.items(lengths)) {
    const int64_t scored = tokens_in(windows[i].scored);
    pieces_.push_back({model.forward_pass(std::move(windows[i])), scored});
  }
}

std::vector<LayerLoss> TrialText::predict(CacheSlot slot, std::span<const FittedLayer> plans,
                                          const Progress& progress) {
  std::vector<LayerLoss> means(plans.size());
  if (plans.empty()) return means;
  const double share = 1 / static_cast<double>(scored_);
  for (Piece& piece : pieces_) {
    if (!piece.gradients) {
      piece.gradients = piece.pass->gradients(
          {effort_.passes, ceil_div(effort_.queries * piece.scored, scored_)},
          pieces_.size() == 1 ? progress
                              : progress.within("Measuring sensitivities", &piece - pieces_.data(),
                                                std::ssize(pieces_)));
    }
    const std::vector<LayerLoss> sums = piece.gradients->losses(slot, plans, {{}, progress.stop});
    for (size_t i = 0; i < plans.size(); ++i) {
      means[i].kl.resize(sums[i].kl.size());
      for (size_t head = 0; head < sums[i].kl.size(); ++head)
        means[i].kl[head] += share * sums[i].kl[head];
      means[i].late_kl += share * sums[i].late_kl;
      means[i].output += sums[i].output;
    }
  }
  return means;
}

std::vector<KlMoments> TrialText::kl_moments(std::span<const FittedPlan> plans,
                                             const Progress& progress) {
  std::vector<KlMoments> moments(plans.size());
  if (plans.empty()) return moments;
  const auto count = static_cast<double>(scored_);
  for (const Piece& piece : pieces_) {
    const std::vector<Predictions> results = piece.pass->run_trials(plans, progress);
    for (size_t i = 0; i < plans.size(); ++i) {
      for (const double kl : results[i].kl) {
        if (std::isnan(kl)) continue;  // unscored
        moments[i].mean += kl / count;
        moments[i].mean_square += kl * kl / count;
      }
    }
  }
  return moments;
}

std::vector<TrialKl> TrialText::run_trials(std::span<const FittedPlan> plans,
                                           const Progress& progress) {
  std::vector<TrialKl> trials(plans.size());
  std::ranges::transform(kl_moments(plans, progress), trials.begin(),
                         [&](const KlMoments& moments) { return moments.over(scored_); });
  return trials;
}

}  // namespace kvlens
