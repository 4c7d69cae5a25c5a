#include "core/runtime/backend/paged_cache.h"

#include <numeric>
#include <random>
#include <utility>

#include "core/base/error.h"

namespace kvlens {
namespace {

TensorView host_view(std::span<const int64_t> numbers) {
  return TensorView::dense(const_cast<int64_t*>(numbers.data()), DType::int64,
                           {1, 1, std::ssize(numbers)});
}

Tensor copied_to(Backend& backend, std::span<const int64_t> numbers) {
  Tensor copy = backend.allocate(DType::int64, {1, 1, std::ssize(numbers)});
  backend.copy(host_view(numbers), copy);
  return copy;
}

const int64_t* numbers_in(const Tensor& tensor) { return static_cast<const int64_t*>(tensor.data); }

}  // namespace

PagedCache::PagedCache(Backend& backend, LayerShape shape, FittedCodecs codecs,
                       std::span<const int64_t> lengths, int page_tokens)
    : backend_(backend), shape_(std::move(shape)), codecs_(std::move(codecs)) {
  for (const Side side : kSides) {
    if (codecs_[side]) page_tokens = std::lcm(page_tokens, codecs_[side]->stages.block.tokens);
  }
  const auto pages_for = [=](int64_t length) {
    return std::max<int64_t>(ceil_div<int64_t>(length, page_tokens), 1);
  };
  std::vector<int64_t> spare(
      std::transform_reduce(lengths.begin(), lengths.end(), int64_t{0}, std::plus(), pages_for));
  std::iota(spare.begin(), spare.end(), 0);
  std::shuffle(spare.begin(), spare.end(), std::mt19937_64(0));
  slots_ = std::ssize(spare) * page_tokens;

  const int64_t width = pages_for(std::ranges::max(lengths));
  host_pages_.resize(lengths.size() * width);
  std::vector<int64_t> starts(spare.size());
  for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    for (int64_t page = 0; page < pages_for(lengths[sequence]); ++page, spare.pop_back()) {
      host_pages_[sequence * width + page] = spare.back();
      starts[spare.back()] = page * page_tokens;
    }
  }
  pages_ = copied_to(backend, host_pages_);
  starts_ = copied_to(backend, starts);
  lengths_ = copied_to(backend, lengths);
  table_ = {page_tokens, width, numbers_in(pages_), numbers_in(lengths_)};

  for (const Side side : kSides) {
    std::optional<FittedCodec>& codec = codecs_[side];
    pools_[side] = codec ? backend.allocate(DType::uint8, codec->packed_extent(plain_extent(side)))
                         : backend.allocate(DType::bfloat16, plain_extent(side));
    if (!codec) continue;
    codec->stages.page_starts = numbers_in(starts_);
    codec->stages.page_tokens = page_tokens;
    backend.load(*codec);
  }
}

int64_t PagedCache::slot(int64_t sequence, int token) const {
  return PageTable{table_.page_tokens, table_.pages_per_sequence, host_pages_.data()}.slot(sequence,
                                                                                           token);
}

void PagedCache::store(Side side, const TensorView& plain) {
  if (!codecs_[side]) return backend_.copy(plain, pools_[side]);
  backend_.encode(*codecs_[side], plain, pools_[side]);
}

void PagedCache::restore(Side side, const TensorView& plain) {
  if (!codecs_[side]) return backend_.copy(pools_[side], plain);
  backend_.decode(*codecs_[side], pools_[side], plain);
}

void PagedCache::set_lengths(std::span<const int64_t> lengths) {
  backend_.copy(host_view(lengths), lengths_);
}

PagedAttention::PagedAttention(PagedCache& cache, const TensorView& queries,
                               const TensorView& outputs)
    : cache_(cache), step_{queries, outputs, {}, {}, cache.table_, cache.shape_.attention} {
  Backend& backend = cache.backend_;
  for (const Side side : kSides) {
    step_.pools[side] = cache.pools_[side];
    if (cache.codecs_[side]) step_.codecs[side] = &*cache.codecs_[side];
  }
  if (!backend.attend_scratch_bytes(step_)) {
    for (const Side side : kSides) {
      if (std::exchange(step_.codecs[side], nullptr) == nullptr) continue;
      step_.pools[side] = decoded_[side] =
          backend.allocate(DType::bfloat16, cache.plain_extent(side));
    }
  }
  const std::optional<int64_t> bytes = backend.attend_scratch_bytes(step_);
  if (!bytes) {
    throw InputError(
        "attention on a GPU needs head sizes that are multiples of 8, up to 256; this model has {} "
        "for keys and {} for values",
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
