// One task of attention; see attend_work.h. It decodes 16 tokens at a time, which stay in L1.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/runtime/backend/cpu/attend_work.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/runtime/backend/cpu/attend_kernels.cpp"
#include <hwy/foreach_target.h>
#include "core/runtime/backend/cpu/tile_reader-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {
namespace {

constexpr int kRegisters = kPageUnit / kLanes;
/// A number for each token of a tile.
using PerToken = std::array<float, kPageUnit>;

/// Lane i gets the sum of the lanes of `sums[i]`.
template <int Count = kLanes>
HWY_INLINE Floats sum_each(const Floats* sums) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (Count > 1) {
    const Floats low = sum_each<Count / 2>(sums);
    const Floats high = sum_each<Count / 2>(sums + Count / 2);
    return hn::Add(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low));
  }
#endif
  return sums[0];
}

template <typename Pitch>
HWY_INLINE Floats dots_at(const float* x, const float* rows, Pitch pitch, int dim) {
  Floats sums[kLanes];
  for (Floats& sum : sums) sum = splat(0);
  for (int c = 0; c < dim; c += kLanes, rows += kLanes) {
    const Floats own = load(x + c);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) sums[i] = hn::MulAdd(own, load(rows + i * pitch), sums[i]);
  }
  return sum_each(sums);
}

/// The dot products of `x` with `kLanes` rows. A constant pitch saves a register for each row.
HWY_INLINE Floats dots(const float* x, const float* rows, int pitch, int dim) {
  if (pitch == 64) return dots_at(x, rows, std::integral_constant<int, 64>(), dim);
  if (pitch == 128) return dots_at(x, rows, std::integral_constant<int, 128>(), dim);
  return dots_at(x, rows, pitch, dim);
}

/// to += Σ weights[i] · rows[i], in `Width` registers of channels at a time.
template <int Width>
HWY_INLINE void add_rows(const float* weights, const float* rows, int pitch, TokenRange range,
                         int dim, float* to) {
  for (int c = 0; c < dim; c += Width * kLanes) {
    Floats sums[Width];
    for (int j = 0; j < Width; ++j) sums[j] = load(to + c + j * kLanes);
    for (int64_t i = range.begin; i < range.end; ++i) {
      const Floats weight = splat(weights[i]);
      for (int j = 0; j < Width; ++j)
        sums[j] = hn::MulAdd(weight, load(rows + i * pitch + c + j * kLanes), sums[j]);
    }
    for (int j = 0; j < Width; ++j) store(sums[j], to + c + j * kLanes);
  }
}

/// One side's share of the scores, for all columns.
struct Scorer {
  /// Folds each query for the block of tokens that holds `position`; see `FoldedTrellis`.
  void enter(int position, int columns) {
    const int start = folded->has_rope ? position - position % folded->block : 0;
    if (start == block_start) return;
    const bool folds_levels = block_start < 0 || folded->turns_levels;
    block_start = start;
    std::array<CosSin, kMaxHeadDim / 2> turns;
    for (int i = 0; i < dim / 2; ++i)
      turns[i] = cos_sin(static_cast<float>(start) * folded->frequencies[i]);
    const float* mean = &folded->mean[head * dim];
    for (int column = 0; column < columns; ++column) {
      const float* query = queries + column * pitch;
      alignas(64) std::array<float, kMaxHeadDim> ordered;
      mean_at_start[column] = 0;
      for (int c = 0; c < dim; c += 2) {
        const QueryPair own{query[folded->order[c]], query[folded->order[c + 1]]};
        const QueryPair turned = own.turned_back(turns[c / 2]);
        const QueryPair term = turned.on_mean(mean[c], mean[c + 1]);
        ordered[c] = (folded->turns_levels ? turned : own).x;
        ordered[c + 1] = (folded->turns_levels ? turned : own).y;
        on_turns[column * pitch + c] = term.x;
        on_turns[column * pitch + c + 1] = term.y;
        mean_at_start[column] += term.x;
      }
      for (int c = 0; folds_levels && c < dim; c += kLanes) {
        store(dots(ordered.data(), &folded->matrix[(head * dim + c) * dim], dim, dim),
              on_levels + column * pitch + c);
      }
    }
  }

  /// Of `kLanes` tokens from `first` on, in a tile that starts at `position`.
  HWY_INLINE Floats products(const Tile& tile, bool is_folded, int column, int position,
                             int first) const {
    const int at = column * pitch;
    const Floats plain = dots((is_folded ? on_levels : queries) + at, tile.row(first), pitch, dim);
    if (!is_folded) return plain;
    Floats of_mean = splat(mean_at_start[column]);
    if (folded->has_rope) {
      const float* turns = &folded->turns[(position - block_start + first) * dim];
      of_mean = hn::Add(of_mean, dots(on_turns + at, turns, dim, dim));
    }
    return hn::MulAdd(of_mean, load(&tile.centred[first]), plain);
  }

  const FoldedTrellis* folded;
  int head;  ///< in its tables
  int dim;
  int pitch;
  // Each is [columns, pitch].
  float* queries;
  float* on_levels;
  float* on_turns;
  std::array<float, kMaxColumns> mean_at_start{};
  int block_start = -1;
};

class RunningAttention {
 public:
  explicit RunningAttention(const AttendTask& task)
      : task_(task),
        step_(task.step),
        pitch_(task.work.pitch),
        columns_(task.heads * task.run.count),
        next_(task.memory + task.work.workspace_floats),
        outputs_(take(columns_)),
        sums_(take(columns_)) {
    for (const Side side : kSides) {
      tiles_[side] = {take(kPageUnit), pitch_};
      if (side == Side::value && !step_.is_latent) continue;
      scorers_[side] = {task.folded[side], table_head(side), step_.dim(side), pitch_,
                        take(columns_),    take(columns_),   take(columns_)};
      const TensorView own =
          step_.queries.channels(side == Side::key ? 0 : step_.dim(Side::key), step_.dim(side));
      for (int i = 0; i < columns_; ++i)
        load_vector(own, head_of(i), row_of(i), scorers_[side].queries + i * pitch_);
    }
    row_max_.fill(SoftmaxState().row_max);
  }

  /// The packed tokens must come first.
  void add(Segment segment) {
    const Reading reading = step_.reading();
    const Span all = reading.spans(task_.run.first_position, task_.run.count)[segment];
    for (int i = 0; i < task_.run.count; ++i)
      reads_[i] = reading.of(segment, task_.run.first_position + i);
    const int first = all.begin / kPageUnit;
    const int end = ceil_div(all.end, kPageUnit);
    const int share = ceil_div(end - first, task_.work.splits);
    const int begin = first + share * task_.split;
    const int stop = std::min(begin + share, end);
    for (int tile = begin; tile < stop; ++tile) {
      const int position = tile * kPageUnit;
      if (tile + 1 < stop) prefetch(segment == Segment::packed, position + kPageUnit);
      add_tile(segment == Segment::packed, position,
               {std::max<int64_t>(all.begin - position, 0),
                std::min<int64_t>(all.end - position, kPageUnit)});
    }
    if (segment == Segment::packed && begin < stop) unfold_outputs();
  }

  void save() const {
    for (int i = 0; i < columns_; ++i) {
      const int64_t index =
          (int64_t{head_of(i)} * step_.rows() + row_of(i)) * task_.work.splits + task_.split;
      task_.partial_softmax[index] = {row_max_[i], total(sum_exp(i))};
      std::copy_n(outputs_ + i * pitch_, pitch_, task_.partial_outputs + index * pitch_);
    }
  }

 private:
  float* take(int vectors) {
    std::fill_n(next_, vectors * pitch_, 0.0F);
    return std::exchange(next_, next_ + vectors * pitch_);
  }
  int head_of(int column) const { return task_.first_head + column % task_.heads; }
  int row_of(int column) const { return task_.run.first_row + column / task_.heads; }
  int table_head(Side side) const {
    const FittedCodec* codec = step_.cache.codecs[side];
    return codec == nullptr ? 0 : FoldedTrellis::table_head(*codec, task_.kv_head);
  }
  // Each is a register of partial sums: of all weights, and of those of centred tokens.
  float* sum_exp(int column) const { return sums_ + column * pitch_; }
  float* sum_centred(int column) const { return sum_exp(column) + kLanes; }
  static float total(const float* sums) { return hn::GetLane(hn::SumOfLanes(kFloats, load(sums))); }

  /// The page that holds a position, in the packed pools or the exact ones.
  TensorView page_of(bool is_packed, Side side, int position) const {
    const CacheView& cache = step_.cache;
    const int page = *table(is_packed).entry(task_.run.sequence, position);
    return (is_packed ? cache.packed_pool(side) : cache.exact_pool(side)).page(page);
  }
  const PageTable& table(bool is_packed) const {
    return (is_packed ? step_.cache.packed : step_.cache.exact).table;
  }

  /// Pages are too short and scattered for the hardware to foresee.
  void prefetch(bool is_packed, int position) const {
    constexpr int kLine = 64;
    if (!step_.cache.can_append()) return;  // a pool's rows are then groups of tokens
    const int slot = position % table(is_packed).page_tokens;
    for (const Side side : kSides) {
      const TensorView page = page_of(is_packed, side, position);
      const uint8_t* end = page.vector(task_.kv_head, slot + kPageUnit);
      for (const uint8_t* at = page.vector(task_.kv_head, slot); at < end; at += kLine)
        __builtin_prefetch(at, 0, 2);
    }
  }

  void add_tile(bool is_packed, int position, TokenRange wanted) {
    const Tile::Place place{task_.kv_head, position % table(is_packed).page_tokens, position,
                            wanted};
    BySide<bool> is_folded;
    for (const Side side : kSides) {
      tiles_[side].read(page_of(is_packed, side, position),
                        is_packed ? step_.cache.codecs[side] : nullptr, task_.folded[side], place,
                        task_.memory);
      is_folded[side] = is_packed && scorers_[side].folded != nullptr;
      if (is_folded[side]) scorers_[side].enter(position, columns_);
    }
    // In three loops, so that the long chains of one column overlap those of the next.
    for (int i = 0; i < columns_; ++i) score(i, is_folded, position);
    const Tile& mixed = tiles_[step_.attended_side()];
    for (int i = 0; i < columns_; ++i) weigh(i, mixed);
    const int dim = step_.dim(step_.attended_side());
    for (int i = 0; i < columns_; ++i) {
      const auto add = dim % (8 * kLanes) == 0 ? add_rows<8> : add_rows<4>;
      add(weights_[i].data(), mixed.rows, pitch_, wanted, dim, outputs_ + i * pitch_);
    }
  }

  /// Leaves base-2 scores in `weights_`.
  HWY_INLINE void score(int column, BySide<bool> is_folded, int position) {
    const TokenRange reads = reads_[column / task_.heads];
    for (int first = 0; first < kPageUnit; first += kLanes) {
      Floats scores = scorers_.key.products(tiles_.key, is_folded.key, column, position, first);
      if (step_.is_latent) {
        scores = hn::Add(scores, scorers_.value.products(tiles_.value, is_folded.value, column,
                                                         position, first));
      }
      scores = hn::Mul(scores, splat(step_.spec.scale));
      if (const Floats cap = splat(step_.spec.cap); step_.spec.cap > 0)
        scores = hn::Mul(cap, hn::Tanh(kFloats, hn::Div(scores, cap)));
      const Ints tokens = hn::Iota(kInts, position + first);
      const auto is_read =
          hn::AndNot(hn::Lt(tokens, hn::Set(kInts, static_cast<int32_t>(reads.begin))),
                     hn::Lt(tokens, hn::Set(kInts, static_cast<int32_t>(reads.end))));
      store(hn::IfThenElse(hn::RebindMask(kFloats, is_read), hn::Mul(scores, splat(kLog2OfE)),
                           splat(-INFINITY)),
            &weights_[column][first]);
    }
  }

  /// Turns scores into weights.
  HWY_INLINE void weigh(int column, const Tile& mixed) {
    float* weights = weights_[column].data();
    Floats largest = load(weights);
    for (int i = 1; i < kRegisters; ++i) largest = hn::Max(largest, load(weights + i * kLanes));
    if (!hn::AllFalse(kFloats, hn::Gt(largest, splat(row_max_[column])))) {
      const float row_max = hn::GetLane(hn::MaxOfLanes(kFloats, largest));
      const Floats rescale = splat(quick_exp2(row_max_[column] - row_max));
      row_max_[column] = row_max;
      for (float* sums : {outputs_ + column * pitch_, sum_exp(column)}) {
        for (int c = 0; c < pitch_; c += kLanes) store(hn::Mul(load(sums + c), rescale), sums + c);
      }
    }
    for (int first = 0; first < kPageUnit; first += kLanes) {
      const Floats weight = exp_or_zero(
          hn::Mul(hn::Sub(load(weights + first), splat(row_max_[column])), splat(1 / kLog2OfE)));
      store(weight, weights + first);
      store(hn::Add(load(sum_exp(column)), weight), sum_exp(column));
      store(hn::MulAdd(weight, load(&mixed.centred[first]), load(sum_centred(column))),
            sum_centred(column));
    }
  }

  /// output ← output · L + Σ p[i] centred[i] · μ
  void unfold_outputs() {
    const Side side = step_.attended_side();
    const FoldedTrellis* folded = task_.folded[side];
    if (folded == nullptr) return;
    const int dim = folded->dim;
    const int head = table_head(side);
    for (int i = 0; i < columns_; ++i) {
      float* output = outputs_ + i * pitch_;
      std::array<float, kMaxHeadDim> levels;
      std::copy_n(output, dim, levels.begin());
      const float centred = total(sum_centred(i));
      for (int c = 0; c < dim; ++c) output[c] = centred * folded->mean[head * dim + c];
      const auto add = dim % (4 * kLanes) == 0 ? add_rows<4> : add_rows<1>;
      add(levels.data(), &folded->matrix[head * dim * dim], dim, {0, dim}, dim, output);
    }
  }

  const AttendTask& task_;
  const AttendStep& step_;
  int pitch_;
  int columns_;
  float* next_;  // of the task's memory
  float* outputs_;
  float* sums_;
  BySide<Tile> tiles_;
  BySide<Scorer> scorers_;
  std::array<TokenRange, kMaxColumns> reads_;  // of each query, in this segment
  std::array<float, kMaxColumns> row_max_;
  alignas(64) std::array<PerToken, kMaxColumns> weights_;
};

}  // namespace

void attend_task(const AttendTask& task) {
  RunningAttention attention(task);
  for (const Segment segment : {Segment::packed, Segment::first, Segment::last})
    attention.add(segment);
  attention.save();
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {

HWY_EXPORT(attend_task);

void attend(const AttendTask& task) { HWY_DYNAMIC_DISPATCH(attend_task)(task); }

}  // namespace kvlens::cpu
#endif
