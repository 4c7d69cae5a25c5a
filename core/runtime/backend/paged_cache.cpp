#include "core/runtime/backend/paged_cache.h"

#include <numeric>
#include <random>
#include <utility>

#include "core/base/error.h"

namespace kvlens {
namespace {

/// Allocates `to` at its first use. From then on it stays in place, as a CUDA graph needs.
template <typename Number>
void send(Backend& backend, const std::vector<Number>& numbers, Tensor& to) {
  const Extent bytes{1, 1, static_cast<int64_t>(numbers.size() * sizeof(Number))};
  if (!to) to = backend.allocate(DType::uint8, bytes);
  backend.copy(TensorView::dense(const_cast<Number*>(numbers.data()), DType::uint8, bytes), to);
}

template <typename Number>
const Number* numbers_in(const Tensor& tensor) {
  return static_cast<const Number*>(tensor.data);
}

}  // namespace

PagedCache::PagedCache(Backend& backend, LayerShape shape, FittedCodecs codecs,
                       std::span<const int64_t> lengths, CacheOptions options)
    : backend_(backend),
      shape_(std::move(shape)),
      codecs_(std::move(codecs)),
      options_(options),
      sequences_(static_cast<int>(lengths.size())) {
  int& page_tokens = options_.page_tokens;
  for (const Side side : kSides) {
    if (codecs_[side]) page_tokens = std::lcm(page_tokens, codecs_[side]->stages.block.tokens);
  }
  if (!codecs_.key && !codecs_.value) options_.keep = {};

  packed_ = shuffled_pages(lengths, 0, kMaxTokens);
  std::vector<int64_t> starts(packed_.slot_count / page_tokens);
  for (int sequence = 0; sequence < sequences_; ++sequence) {
    for (int token = 0; token < lengths[sequence]; token += page_tokens)
      starts[slot(sequence, token) / page_tokens] = token;
  }
  send(backend, starts, page_starts_);
  if (const Keep& keep = options_.keep; keep != Keep()) {
    const int64_t recent = keep.last + keep.group - 1 + options_.max_new_tokens;
    exact_ = shuffled_pages(lengths, ceil_div<int64_t>(keep.first, page_tokens),
                            ceil_div<int64_t>(recent, page_tokens) + 1);
  }

  for (const Side side : kSides) {
    if (exact_.slot_count > 0)
      exact_.rows[side] =
          backend.allocate(options_.dtype, {shape_.kv_heads, exact_.slot_count, shape_.dim[side]});
    std::optional<FittedCodec>& codec = codecs_[side];
    packed_.rows[side] =
        codec ? backend.allocate(DType::uint8, codec->packed_extent(plain_extent(side)))
              : backend.allocate(options_.dtype, plain_extent(side));
    if (!codec) continue;
    codec->stages.page_starts = numbers_in<int64_t>(page_starts_);
    codec->stages.page_tokens = page_tokens;
    backend.load(*codec);
  }
  schedule(lengths, std::vector(sequences_, 1));
}

PagedCache::Pages PagedCache::shuffled_pages(std::span<const int64_t> lengths, int64_t fixed,
                                             int64_t ring) const {
  const auto pages_for = [&](int64_t length) {
    return std::max<int64_t>(ceil_div<int64_t>(length, options_.page_tokens), 1);
  };
  const auto own_pages = [&](int64_t length) { return std::min(pages_for(length), fixed + ring); };
  std::vector<int32_t> spare(
      std::transform_reduce(lengths.begin(), lengths.end(), int64_t{0}, std::plus(), own_pages));
  std::iota(spare.begin(), spare.end(), 0);
  std::shuffle(spare.begin(), spare.end(), std::mt19937_64(0));

  Pages pages;
  pages.slot_count = std::ssize(spare) * options_.page_tokens;
  const int64_t width = pages_for(std::ranges::max(lengths));
  pages.on_host.resize(lengths.size() * width);
  auto next = spare.begin();
  for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    int32_t* own = &pages.on_host[sequence * width];
    for (int64_t page = 0; page < pages_for(lengths[sequence]); ++page)
      own[page] = page < fixed + ring ? *next++ : own[page - ring];
  }
  send(backend_, pages.on_host, pages.on_device);
  pages.table = {options_.page_tokens, static_cast<int>(width),
                 numbers_in<int32_t>(pages.on_device)};
  return pages;
}

CacheView PagedCache::view() const {
  const auto pools = [](const Pages& pages) {
    return Pools{{pages.rows.key, pages.rows.value}, pages.table};
  };
  const auto codec = [&](Side side) { return codecs_[side] ? &*codecs_[side] : nullptr; };
  return {{codec(Side::key), codec(Side::value)}, pools(packed_), options_.keep, pools(exact_)};
}

void PagedCache::store(Side side, const TensorView& plain) {
  if (!codecs_[side]) return backend_.copy(plain, pool(side));
  backend_.encode(*codecs_[side], plain, pool(side));
}

void PagedCache::restore(Side side, const TensorView& plain) {
  if (!codecs_[side]) return backend_.copy(pool(side), plain);
  backend_.decode(*codecs_[side], pool(side), plain);
}

void PagedCache::schedule(std::span<const int64_t> lengths, std::span<const int> new_tokens) {
  std::vector<int32_t> starts{0};
  std::vector<int64_t> positions(int64_t{sequences_} * options_.max_new_tokens);
  std::vector<int64_t> slots(positions.size(), -1);
  std::vector<int64_t> exact_slots = slots;
  for (int sequence = 0; sequence < sequences_; ++sequence) {
    if (new_tokens[sequence] > options_.max_new_tokens)
      throw std::invalid_argument("the step has more new tokens than the cache was made for");
    for (int i = 0; i < new_tokens[sequence]; ++i) {
      const int row = starts.back() + i;
      const auto position = static_cast<int>(lengths[sequence]) - new_tokens[sequence] + i;
      if (position < 0) continue;
      positions[row] = position;
      slots[row] = slot(sequence, position);
      if (exact_.slot_count > 0) exact_slots[row] = exact_slot(sequence, position);
    }
    starts.push_back(starts.back() + new_tokens[sequence]);
  }
  send(backend_, std::vector<int32_t>(lengths.begin(), lengths.end()), lengths_);
  longest_run_ = std::max(std::ranges::max(new_tokens), 1);
  send(backend_, starts, query_starts_);
  send(backend_, positions, positions_);
  send(backend_, slots, slots_);
  send(backend_, exact_slots, exact_slots_);
}

AppendStep PagedCache::step_for(BySide<TensorView> tokens) const {
  if (tokens.key.extent.tokens > int64_t{sequences_} * options_.max_new_tokens)
    throw std::invalid_argument("the step has more rows than the cache was made for");
  return {tokens, view(), numbers_in<int64_t>(positions_), numbers_in<int64_t>(slots_),
          numbers_in<int64_t>(exact_slots_)};
}

PagedAttention::PagedAttention(PagedCache& cache, const TensorView& queries,
                               const TensorView& outputs, const float* sinks)
    : cache_(cache),
      step_{queries,
            outputs,
            cache.view(),
            {cache.sequences_, numbers_in<int32_t>(cache.lengths_)},
            cache.shape_.attention,
            sinks,
            cache.shape_.mla.has_value()} {
  if (cache.longest_run_ > 1 || queries.extent.tokens != cache.sequences_) {
    step_.batch.query_starts = numbers_in<int32_t>(cache.query_starts_);
    step_.batch.usual_queries = cache.longest_run_;
  }
  Backend& backend = cache.backend_;
  if (!backend.attend_scratch_bytes(step_)) {
    for (const Side side : kSides) {
      if (std::exchange(step_.cache.codecs[side], nullptr) == nullptr) continue;
      step_.cache.packed.rows[side] = decoded_[side] =
          backend.allocate(cache.options_.dtype, cache.plain_extent(side));
    }
  }
  const std::optional<int64_t> bytes = backend.attend_scratch_bytes(step_);
  if (!bytes) {
    throw InputError(
        "attention on a GPU needs head sizes that are multiples of 8, up to {}; this model has {} "
        "and {}",
        step_.is_latent ? "512 for MLA's latent and 64 for its RoPE key" : "256",
        step_.dim(Side::key), step_.dim(Side::value));
  }
  scratch_ = backend.allocate(DType::uint8, {1, 1, *bytes});
}

void PagedAttention::run() {
  for (const Side side : kSides) {
    if (decoded_[side]) cache_.restore(side, decoded_[side]);
  }
  cache_.backend_.attend(step_, scratch_);
}

}  // namespace kvlens
