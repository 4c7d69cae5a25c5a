#include "core/measure/quality/breakdown.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

#include "core/base/token_ranges.h"

namespace kvlens {
namespace {

constexpr int64_t kFirstRange = 64;
constexpr int64_t kPassageTokens = 16;

std::vector<int64_t> judged_positions(const Quality& quality) {
  return items_in(indices_below<int64_t>(std::ssize(quality.predictions.kl)), quality.judged());
}

/// A part for each key that `key_of` gives a judged position, in the keys' order.
template <typename KeyOf, typename NameOf>
std::vector<KlOfPart> kl_by(const Quality& quality, KeyOf key_of, NameOf name_of_key) {
  const auto kl_at = [&](int64_t position) { return quality.predictions.kl[position]; };
  std::map<int64_t, std::vector<int64_t>> groups;
  for (const int64_t position : judged_positions(quality))
    groups[key_of(position)].push_back(position);
  std::vector<KlOfPart> parts;
  for (const auto& [key, positions] : groups) {
    std::vector<double> kl(positions.size());
    std::ranges::transform(positions, kl.begin(), kl_at);
    parts.push_back({name_of_key(key), std::ssize(kl), mean_of(kl), quantile(kl, 0.5),
                     quantile(kl, 0.999), std::ranges::max(positions, {}, kl_at)});
  }
  return parts;
}

std::string text_of(const Baseline& baseline, TokenRange range) {
  std::string text;
  for (int64_t at = range.begin; at < range.end; ++at) text += baseline.bytes_of(baseline.ids[at]);
  return text;
}

}  // namespace

std::vector<KlOfPart> kl_by_document(const Quality& quality) {
  const Baseline& baseline = *quality.baseline;
  return kl_by(
      quality, [&](int64_t at) { return baseline.document_at(at).positions.begin; },
      [&](int64_t start) { return baseline.document_at(start).name; });
}

std::vector<KlOfPart> worst_documents(const Quality& quality, size_t count) {
  std::vector<KlOfPart> documents = kl_by_document(quality);
  std::ranges::stable_sort(documents, std::greater(), &KlOfPart::mean);
  documents.resize(std::min(documents.size(), count));
  return documents;
}

std::vector<KlOfPart> kl_by_cache_length(const Quality& quality) {
  return kl_by(
      quality,
      [&](int64_t at) {
        const int64_t length = at - quality.baseline->window_at(at).begin + 1;
        return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(length, kFirstRange)));
      },
      [&](int64_t last) {
        return fmt::format("{} to {}", last == kFirstRange ? 1 : last / 2 + 1,
                           std::min(last, quality.window));
      });
}

std::vector<WorstPassage> worst_passages(const Quality& quality, size_t count) {
  const Baseline& baseline = *quality.baseline;
  const std::vector<double>& kl = quality.predictions.kl;
  std::vector<int64_t> positions = judged_positions(quality);
  std::ranges::stable_sort(positions, std::greater(), [&](int64_t at) { return kl[at]; });
  std::vector<WorstPassage> worst;
  for (const int64_t at : positions) {
    if (worst.size() == count || kl[at] == 0) break;
    const TokenRange window = baseline.window_at(at);
    if (std::ranges::any_of(worst, [&](const WorstPassage& other) {
          return baseline.window_at(other.position) == window &&
                 std::abs(other.position - at) < kPassageTokens;
        }))
      continue;
    worst.push_back({at, kl[at], baseline.document_at(at).name,
                     text_of(baseline, {std::max(window.begin, at + 1 - kPassageTokens), at + 1}),
                     baseline.bytes_of(baseline.predictions.choices[at][0].token),
                     baseline.bytes_of(quality.predictions.choices[at][0].token)});
  }
  return worst;
}

}  // namespace kvlens
