#include "core/measure/quality/quality.h"

#include <algorithm>
#include <cmath>

#include "core/base/token_ranges.h"

namespace kvlens {

TokenRange Baseline::window_at(int64_t position) const {
  const auto next = std::ranges::upper_bound(window_starts, position);
  return {next[-1], next == window_starts.end() ? std::ssize(ids) : *next};
}

const Baseline::Part& Baseline::document_at(int64_t position) const {
  return *std::ranges::partition_point(
      documents, [=](const Part& part) { return part.positions.end <= position; });
}

int64_t Baseline::longest_window() const {
  int64_t longest = 0;
  for (const int64_t start : window_starts) longest = std::max(longest, window_at(start).size());
  return longest;
}

bool Baseline::has_windows_of(int64_t limit) const {
  return window_limit > 0 ? limit == window_limit : longest_window() <= limit;
}

Interval Baseline::interval_of(const std::vector<double>& series,
                               const std::vector<TokenRange>& positions) const {
  std::vector<int64_t> sizes;
  for (const Part& document : documents) {
    if (const int64_t size = tokens_in(positions, document.positions); size > 0)
      sizes.push_back(size);
  }
  return bootstrap_interval(items_in(series, positions), sizes);
}

std::vector<TokenRange> Quality::judged() const { return without(baseline->scored, left_out); }

void Quality::summarize_kl() {
  const std::vector<TokenRange> positions = judged();
  const std::vector<double> kl = items_in(predictions.kl, positions);
  window = baseline->longest_window();
  scored_tokens = std::ssize(kl);
  documents = std::ranges::count_if(baseline->documents, [&](const Baseline::Part& part) {
    return tokens_in(positions, part.positions) > 0;
  });
  if (kl.empty()) return;
  kl_median = quantile(kl, 0.5);
  kl_p99 = quantile(kl, 0.99);
  kl_p999 = quantile(kl, 0.999);
  kl_max = std::ranges::max(kl);
}

bool is_surely_better(const Quality& challenger, const Quality& holder) {
  if (std::isinf(challenger.kl_mean + holder.kl_mean)) return challenger.kl_mean < holder.kl_mean;
  std::vector<double> gains;
  std::ranges::transform(holder.predictions.kl, challenger.predictions.kl,
                         std::back_inserter(gains), std::minus());
  const std::vector<TokenRange> both = common_to(holder.judged(), challenger.judged());
  return !both.empty() && holder.baseline->interval_of(gains, both).low > 0;
}

}  // namespace kvlens
