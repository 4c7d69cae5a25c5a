#include "core/plan/fit/text_overlap.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_set>

namespace kvlens {
namespace {

using Ids = std::span<const int64_t>;

constexpr int64_t kNgram = TextOverlap::kNgram;
constexpr int64_t kWindow = TextOverlap::kWindow;
/// Different texts often share a shorter start than this.
constexpr int64_t kShortestPrefix = 16;

uint64_t digest_of(Ids ids, uint64_t start = kFnvOffsetBasis) {
  return std::accumulate(ids.begin(), ids.end(), start, fnv1a);
}

/// SplitMix64's finalizer.
uint64_t scrambled(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

/// For each position that starts an n-gram: scrambled(Σ id[i] · base^(n − 1 − i) mod 2^64).
/// Saved presets rely on it.
std::vector<uint64_t> ngram_hashes(Ids ids) {
  constexpr uint64_t kBase = 0x9E3779B97F4A7C15;
  uint64_t base_to_n = 1;
  for (int64_t i = 0; i < kNgram; ++i) base_to_n *= kBase;
  std::vector<uint64_t> hashes;
  uint64_t sum = 0;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    sum = sum * kBase + ids[i] - (i >= kNgram ? base_to_n * ids[i - kNgram] : 0);
    if (i + 1 >= kNgram) hashes.push_back(scrambled(sum));
  }
  return hashes;
}

/// The low bits, since those that winnowing picks have small high ones.
uint64_t saved_bits(uint64_t hash) {
  return hash % (uint64_t{1} << 8 * TextFingerprint::kNgramBytes);
}

std::vector<uint64_t> winnowed(std::span<const uint64_t> hashes) {
  if (hashes.empty()) return {};
  std::vector<uint64_t> chosen{saved_bits(hashes.front())};
  std::unordered_set<uint64_t> known{hashes.front(), hashes.back()};
  for (int64_t first = 0; first + kWindow <= std::ssize(hashes); ++first) {
    const uint64_t least = std::ranges::min(hashes.subspan(first, kWindow));
    if (known.insert(least).second) chosen.push_back(saved_bits(least));
  }
  chosen.push_back(saved_bits(hashes.back()));
  return chosen;
}

std::vector<TokenRange> find_by_ngrams(Ids ids, const TextFingerprint& text) {
  const std::unordered_set<uint64_t> saved(text.ngrams.begin(), text.ngrams.end());
  const std::vector<uint64_t> hashes = ngram_hashes(ids);
  std::vector<TokenRange> runs;
  for (int64_t at = 0; at < std::ssize(hashes); ++at) {
    if (!saved.contains(saved_bits(hashes[at]))) continue;
    // Within one shared run, the saved n-grams lie at most a window apart.
    if (runs.empty() || at + kNgram - runs.back().end > kWindow) runs.push_back({at, at});
    runs.back().end = at + kNgram;
  }
  // A run may go on past its outermost saved n-grams, unless they are the text's own ends.
  for (TokenRange& run : runs) {
    if (saved_bits(hashes[run.begin]) != text.ngrams.front()) run.begin -= kWindow - 1;
    if (saved_bits(hashes[run.end - kNgram]) != text.ngrams.back()) run.end += kWindow - 1;
  }
  return runs;
}

struct Prefix {
  int64_t length;
  uint64_t digest;
};

/// Ascending from the empty one, without those too short to be told from a common phrase.
std::vector<Prefix> telling_prefixes(const TextFingerprint& text) {
  std::vector<Prefix> prefixes{{0, kFnvOffsetBasis}};
  for (size_t halvings = std::min<size_t>(text.digests.size(), 32); halvings-- > 0;) {
    const int64_t length = text.tokens >> halvings;
    if (length >= (halvings == 0 ? kShortestPrefix : kNgram))
      prefixes.push_back({length, text.digests[halvings]});
  }
  return prefixes;
}

/// By the longest start of `text` that `ids` has room for.
bool starts_alike(Ids ids, const TextFingerprint& text) {
  size_t halvings = 0;
  while (text.tokens >> halvings > std::ssize(ids)) ++halvings;
  return halvings < text.digests.size() &&
         digest_of(ids.first(text.tokens >> halvings)) == text.digests[halvings];
}

/// A prefix's digest is also the hash's state at its end. So each segment between two prefixes,
/// such as the text's second half or second quarter, can be looked for on its own, at any offset.
std::vector<TokenRange> find_by_prefixes(Ids ids, const TextFingerprint& text) {
  // A segment that would take more steps is tried only where shorter ones have placed the text.
  constexpr int64_t kMostSteps = int64_t{1} << 26;
  constexpr size_t kMostOrigins = 64;
  std::vector<TokenRange> runs;
  if (starts_alike(ids, text)) runs.push_back({0, text.tokens});
  const std::vector<Prefix> prefixes = telling_prefixes(text);
  std::set<int64_t> origins;  // where the text's first token lies, or would
  for (size_t i = 1; i < prefixes.size(); ++i) {
    const Prefix& from = prefixes[i - 1];
    const int64_t length = prefixes[i].length - from.length;
    const auto look_at = [&](int64_t origin) {
      const int64_t at = origin + from.length;
      if (at < 0 || at + length > std::ssize(ids) ||
          digest_of(ids.subspan(at, length), from.digest) != prefixes[i].digest)
        return;
      // The shared run may reach into the segments on either side.
      runs.push_back({origin + prefixes[i - std::min<size_t>(i, 2)].length,
                      origin + prefixes[std::min(i + 1, prefixes.size() - 1)].length});
      if (origins.size() < kMostOrigins) origins.insert(origin);
    };
    if (i > 2 && std::ssize(ids) * length > kMostSteps) {
      std::ranges::for_each(origins, look_at);
    } else {
      for (int64_t at = 0; at < std::ssize(ids); ++at) look_at(at - from.length);
    }
  }
  return runs;
}

}  // namespace

TextFingerprint TextOverlap::fingerprint() const {
  TextFingerprint print{std::ssize(ids_), {digest_of(ids_)}, winnowed(ngram_hashes(ids_))};
  for (int64_t length = print.tokens / 2; length >= kShortestPrefix; length /= 2)
    print.digests.push_back(digest_of(Ids(ids_).first(length)));
  return print;
}

std::vector<TokenRange> TextOverlap::seen_by(std::span<const TextFingerprint> texts) const {
  const int64_t size = std::ssize(ids_);
  const std::scoped_lock lock(found_->mutex);
  std::vector<TokenRange> all;
  for (const TextFingerprint& text : texts) {
    const auto [entry, is_new] = found_->by_text.try_emplace(text);
    if (is_new) {
      entry->second = text.ngrams.empty() || size < kNgram ? find_by_prefixes(ids_, text)
                                                           : find_by_ngrams(ids_, text);
    }
    for (const TokenRange run : entry->second)
      all.push_back({run.begin < kNgram ? 0 : run.begin, std::min(run.end, size)});
  }
  return merged(std::move(all), kNgram - 1);
}

}  // namespace kvlens
