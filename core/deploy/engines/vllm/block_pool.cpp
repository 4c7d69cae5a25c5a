#include "core/deploy/engines/vllm/block_pool.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/deploy/engines/vllm/pages.h"

namespace kvlens::vllm {
namespace {

/// The layers of one block table, counted by the size of their page.
struct Bucket {
  int64_t window;
  int64_t tokens;
  bool is_chunked;
  std::map<int64_t, int64_t> layers_by_page{};

  int64_t layers() const {
    int64_t sum = 0;
    for (const auto& [page, count] : layers_by_page) sum += count;
    return sum;
  }
  /// If there are equally many of each size, that number; else 0.
  int64_t repeats() const {
    const int64_t first = layers_by_page.begin()->second;
    return std::ranges::all_of(layers_by_page, [=](const auto& of) { return of.second == first; })
               ? first
               : 0;
  }
  /// Of the largest, if the layers are dealt to this many groups.
  double group_bytes(int64_t groups) const {
    double sum = 0;
    for (const auto& [page, count] : layers_by_page)
      sum += static_cast<double>(ceil_div(count, groups)) * static_cast<double>(page);
    return sum;
  }
};

/// A page that divides the largest gets more tokens, and any other is padded.
void unify(std::vector<Pages>& all) {
  const int64_t largest = std::ranges::max(all, {}, &Pages::bytes).bytes;
  for (Pages& pages : all) {
    const int64_t unpadded = pages.tokens * pages.token_bytes;
    if (pages.window != kRecurrent && pages.bytes != largest) {
      if (largest % unpadded == 0) {
        pages.tokens *= largest / unpadded;
      } else if (largest % pages.bytes == 0) {
        pages.tokens *= largest / pages.bytes;
      }
    }
    pages.bytes = largest;
  }
}

std::vector<Bucket> buckets_of(const std::vector<Pages>& all) {
  std::vector<Bucket> buckets;
  for (const Pages& pages : all) {
    auto bucket = std::ranges::find_if(buckets, [&](const Bucket& other) {
      return other.window == pages.window && other.tokens == pages.tokens &&
             other.is_chunked == pages.is_chunked;
    });
    if (bucket == buckets.end())
      bucket = buckets.insert(bucket, {pages.window, pages.tokens, pages.is_chunked});
    bucket->layers_by_page[pages.bytes] += pages.layers;
  }
  return buckets;
}

/// With one page size, a group has as many layers as the smallest bucket, or as the largest if that
/// is less than half as large again.
std::vector<int64_t> uniform_groups(const std::vector<Bucket>& buckets) {
  std::vector<int64_t> groups;
  std::ranges::transform(buckets, std::back_inserter(groups), &Bucket::layers);
  const auto [fewest, most] = std::ranges::minmax(groups);
  for (int64_t& count : groups) count = ceil_div(count, 2 * most < 3 * fewest ? most : fewest);
  return groups;
}

/// If a bucket repeats a pattern of several page sizes, a group's number of such repeats; else 0.
int64_t repeats_per_group(const std::vector<Bucket>& buckets) {
  int64_t fewest = 0;
  int64_t most = 0;
  for (const Bucket& bucket : buckets) {
    if (bucket.layers_by_page.size() > 1) fewest = std::max(fewest, bucket.repeats());
    most = std::max(most, bucket.repeats());
  }
  int64_t best = 0;
  int64_t least_padding = INT64_MAX;
  for (int64_t size = most; fewest > 0 && size >= fewest; --size) {
    int64_t padding = 0;
    for (const Bucket& bucket : buckets)
      padding += padded_to(bucket.repeats(), size) - bucket.repeats();
    if (padding < least_padding) std::tie(best, least_padding) = std::pair(size, padding);
  }
  return best;
}

/// With pages side by side, the full layers set a block's size, and other layers are dealt to fit.
std::vector<int64_t> packed_groups(const std::vector<Bucket>& buckets) {
  const int64_t repeats = repeats_per_group(buckets);
  const auto is_dealt = [&](const Bucket& bucket) {
    return bucket.window == kRecurrent || (bucket.window > 0 && !bucket.is_chunked && repeats == 0);
  };
  std::vector<int64_t> groups;
  double block = 0;
  for (const Bucket& bucket : buckets) {
    groups.push_back(repeats > 0 ? std::max<int64_t>(ceil_div(bucket.repeats(), repeats), 1) : 1);
    block = std::max(block, bucket.group_bytes(is_dealt(bucket) ? bucket.layers() : groups.back()));
  }
  for (size_t i = 0; i < buckets.size(); ++i) {
    if (!is_dealt(buckets[i])) continue;
    const double fit = std::min<double>(
        block / std::max(static_cast<double>(buckets[i].layers_by_page.rbegin()->first), 1.0),
        kMaxLayers);
    groups[i] = std::max(groups[i], ceil_div(buckets[i].layers(), static_cast<int64_t>(fit)));
  }
  return groups;
}

/// Kernels that split a block into smaller ones need the next block to start at a whole one.
int64_t stride_alignment(const std::vector<Pages>& all) {
  int64_t alignment = 1;
  for (const Pages& pages : all) {
    const int64_t kernel_block = std::gcd(pages.tokens, pages.largest_kernel_block);
    if (kernel_block == pages.tokens) continue;
    const bool is_padded = pages.bytes > pages.tokens * pages.token_bytes;
    const int64_t own = is_padded ? pages.bytes : kernel_block * pages.token_bytes;
    if (own / std::gcd(own, alignment) <= INT64_MAX / alignment)
      alignment = std::lcm(alignment, own);
  }
  return alignment;
}

}  // namespace

double BlockPool::bytes(int64_t tokens, int64_t in_flight) const {
  double blocks = 0;
  for (const Groups& groups : attention) {
    const int64_t kept = groups.window - (groups.is_chunked ? 0 : 1) + in_flight;
    int64_t each =
        ceil_div(groups.window == 0 ? tokens : std::min(kept, tokens), groups.block_tokens);
    if (groups.window > 0 && !groups.is_chunked) ++each;  // a window may start within a block
    blocks += static_cast<double>(each * groups.count);
  }
  return blocks * block_bytes;
}

BlockPool block_pool(const MemoryJob& job) {
  std::vector<Pages> pages = aligned_pages(job);
  std::vector<Bucket> buckets = buckets_of(pages);
  std::vector<int64_t> groups{1};
  // A layout that starts with the block keeps its layers' pages together, so they may differ.
  const bool is_packed = (job.text(kLayoutVariable).starts_with('B') && !is_turboquant(job)) ||
                         has_compressed_cache(job.plan);
  if (buckets.size() > 1) {
    const bool is_mixed =
        std::ranges::count(pages, pages.front().bytes, &Pages::bytes) < std::ssize(pages);
    if (is_mixed && is_packed) {
      groups = packed_groups(buckets);
    } else {
      unify(pages);
      buckets = buckets_of(pages);
      groups = uniform_groups(buckets);
    }
  }

  BlockPool pool;
  for (size_t i = 0; i < buckets.size(); ++i)
    pool.block_bytes = std::max(pool.block_bytes, buckets[i].group_bytes(groups[i]));
  const auto alignment = static_cast<double>(is_packed ? stride_alignment(pages) : 1);
  pool.block_bytes = std::ceil(pool.block_bytes / alignment) * alignment;
  for (size_t i = 0; i < buckets.size(); ++i) {
    if (buckets[i].window == kRecurrent) {
      pool.state_groups = groups[i];
      continue;
    }
    pool.attention.push_back(
        {buckets[i].window, buckets[i].tokens, groups[i], buckets[i].is_chunked});
    pool.pads_groups |=
        buckets[i].group_bytes(1) < pool.block_bytes * static_cast<double>(groups[i]);
  }
  pool.pads_pages = std::ranges::any_of(pages, [](const Pages& own) {
    return own.window != kRecurrent && own.bytes > own.tokens * own.token_bytes;
  });
  return pool;
}

}  // namespace kvlens::vllm
