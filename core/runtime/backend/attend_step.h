#pragma once

#include "core/runtime/backend/cache_view.h"

namespace kvlens {

/// Consecutive new tokens of one sequence.
struct QueryRun {
  int sequence = 0;
  int first_row = 0;  ///< among the step's queries
  int first_position = 0;
  int count = 0;
};

/// The sequences of one step, on the backend's device.
struct Batch {
  int sequences = 0;
  const int32_t* lengths = nullptr;  ///< with the new tokens
  /// [sequences + 1]: the row of each one's first query. Null means one query each. Rows past the
  /// last are padding.
  const int32_t* query_starts = nullptr;
  int usual_queries = 1;  ///< in a sequence; it affects only the speed

  /// Cuts each sequence's queries into runs of `longest`, and gives the one that holds `row`. The
  /// run of a row of padding is empty.
  KVLENS_PORTABLE QueryRun run_of(int row, int longest) const {
    if (query_starts == nullptr) return {row, row, lengths[row] - 1, 1};
    if (row >= query_starts[sequences]) return {0, row, 0, 0};
    int sequence = 0;
    for (int end = sequences; end - sequence > 1;) {
      const int middle = (sequence + end) / 2;
      (query_starts[middle] <= row ? sequence : end) = middle;
    }
    const int first = row - (row - query_starts[sequence]) % longest;
    const int left = query_starts[sequence + 1] - first;
    return {sequence, first, lengths[sequence] - left, left < longest ? left : longest};
  }
};

/// What a query sees is up to three ranges: exact first tokens, packed ones, and exact last ones.
enum class Segment { first, packed, last };

/// The tokens of one segment that a run of queries reads.
struct Span {
  int begin = 0, end = 0;  ///< from the first to the last that any of them reads
  int common_begin = 0, common_end = INT32_MAX;  ///< what all of them read

  /// Takes in the next query's tokens.
  KVLENS_PORTABLE void add(TokenRange tokens) {
    const auto own_begin = static_cast<int>(tokens.begin);
    const auto own_end = static_cast<int>(tokens.end);
    if (own_begin > common_begin) common_begin = own_begin;
    if (own_end < common_end) common_end = own_end;
    if (own_begin >= own_end) return;
    if (begin == end) begin = own_begin;
    end = own_end;
  }
};

struct Spans {
  Span first, packed, last;

  KVLENS_PORTABLE Span operator[](Segment segment) const {
    return segment == Segment::first ? first : segment == Segment::packed ? packed : last;
  }
};

/// Which tokens a query reads from which pool.
struct Reading {
  AttentionSpec spec;
  Keep keep;
  int room = 0;  ///< a query outside a page table sees nothing

  KVLENS_PORTABLE TokenRange of(Segment segment, int position) const {
    if (position < 0 || position >= room) return {};
    const TokenRange visible = spec.visible(position);
    const TokenRange quantized = keep.quantized(position + 1);
    const auto within = [&](int64_t token, int64_t low) {
      return token < low ? low : token > visible.end ? visible.end : token;
    };
    const int64_t begin = within(quantized.begin, visible.begin);
    const int64_t end = within(quantized.end, begin);
    if (segment == Segment::packed) return {begin, end};
    return segment == Segment::first ? TokenRange{visible.begin, begin}
                                     : TokenRange{end, visible.end};
  }

  /// Of `count` consecutive queries.
  KVLENS_PORTABLE Spans spans(int first_position, int count) const {
    Spans all;
    KVLENS_ROLLED
    for (int i = 0; i < count; ++i) {
      all.first.add(of(Segment::first, first_position + i));
      all.packed.add(of(Segment::packed, first_position + i));
      all.last.add(of(Segment::last, first_position + i));
    }
    return all;
  }
};

/// One layer's attention for new tokens, which the cache already holds. Each reads the cache as it
/// was when that token was the newest. One that sees nothing gets zeros.
struct AttendStep {
  TensorView queries;  ///< [heads, rows, dim], in any floating-point type
  TensorView outputs;  ///< likewise
  CacheView cache;
  Batch batch;
  AttentionSpec spec;
  const float* sinks = nullptr;  ///< one extra logit for each head, on the device
  /// The cache is MLA's: the queries' last channels meet the values, and the keys are what is
  /// mixed.
  bool is_latent = false;

  int rows() const { return static_cast<int>(queries.extent.tokens); }
  int kv_heads() const { return static_cast<int>(cache.packed.rows.key.extent.heads); }
  /// Query heads for each KV head.
  int group() const { return static_cast<int>(queries.extent.heads) / kv_heads(); }
  Side attended_side() const { return is_latent ? Side::key : Side::value; }
  int dim(Side side) const {
    const auto of_query = static_cast<int>(queries.extent.dim);
    const auto of_output = static_cast<int>(outputs.extent.dim);
    return side == attended_side() ? of_output : is_latent ? of_query - of_output : of_query;
  }
  Reading reading() const {
    const PageTable& other = (cache.keeps_tokens() ? cache.exact : cache.packed).table;
    return {spec, cache.keep, std::min(cache.packed.table.room(), other.room())};
  }
};

}  // namespace kvlens
