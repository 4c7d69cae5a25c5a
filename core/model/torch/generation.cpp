#include "core/model/torch/generation.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "core/model/torch/quantized_batch.h"

namespace kvlens {
namespace {

constexpr size_t kMostSequences = 256;

struct Row {
  const Generation* job;
  Continuation* result;
  std::vector<TokenRange> prefills{};

  int64_t prompt_size() const { return std::ssize(*job->prompt); }
};

/// Prompts of any lengths, each under its own plan. They are read apart, and then decoded together.
class BatchDecoder {
 public:
  /// The rows' prompts must not get shorter.
  BatchDecoder(Transformer& transformer, Backend& backend, std::span<const Row> rows,
               const StopRule& stop)
      : transformer_(transformer),
        backend_(backend),
        stop_(stop),
        rows_(rows.begin(), rows.end()),
        capacity_(rows.back().prompt_size() + stop.most_tokens),
        batch_(transformer, sequences_of(rows), capacity_, backend) {}

  void run(std::span<const Row> rows, const Progress& progress) {
    at::Tensor hidden = prefill(rows, progress);
    for (int64_t step = 1;; ++step) {
      check_exact_rows(hidden);
      add_tokens(to_vector<int64_t>(transformer_.logits(hidden).argmax(1)));
      const auto live =
          std::ranges::count_if(rows_, [](const Row& row) { return !row.result->has_ended; });
      if (step == stop_.most_tokens || live == 0) break;
      // Dropping rows copies the caches, so it waits for several.
      if (4 * live <= 3 * std::ssize(rows_)) drop_ended();
      hidden = decode([&] { progress.step("Generating", step, stop_.most_tokens); });
    }
    batch_.keep_only({});
  }

 private:
  static std::vector<QuantizingCache::Sequence> sequences_of(std::span<const Row> rows) {
    std::vector<QuantizingCache::Sequence> sequences;
    for (const Row& row : rows)
      sequences.push_back({row.job->plan, &row.result->log, row.prefills});
    return sequences;
  }

  /// Gives each prompt's last state, as [rows, hidden]. Each block is loaded once for all of them.
  at::Tensor prefill(std::span<const Row> rows, const Progress& progress) {
    struct Group {
      int64_t first_row;
      EmbeddedTokens tokens;
      QuantizedBatch batch;
    };
    std::vector<Group> groups;  // of one length each
    for (size_t first = 0, end = 0; first < rows.size(); first = end) {
      std::vector<at::Tensor> ids;
      for (; end < rows.size() && rows[end].prompt_size() == rows[first].prompt_size(); ++end)
        ids.push_back(at::tensor(*rows[end].job->prompt));
      groups.push_back(
          {static_cast<int64_t>(first),
           transformer_.embed(at::stack(ids), {}),
           {transformer_, sequences_of(rows.subspan(first, end - first)), capacity_, backend_}});
    }
    const ModelShape& shape = transformer_.shape();
    for (const LayerIndex index : shape.layer_indices()) {
      const std::shared_ptr<const DecoderBlock> block = transformer_.block(index);
      for (Group& group : groups) {
        block->forward(group.tokens.hidden, group.tokens.inputs, group.batch.memory_of(index), [&] {
          progress.step("Reading the prompts", to_int(index), shape.layer_count);
        });
        batch_.take_over(index, group.batch, group.first_row);
      }
    }
    std::vector<at::Tensor> last;
    last.reserve(groups.size());
    for (const Group& group : groups) last.push_back(group.tokens.hidden.select(1, -1));
    return at::cat(last);
  }

  /// One step. A row that has ended repeats its last, and its result is not used.
  at::Tensor decode(const std::function<void()>& before_chunk) {
    RaggedPositions positions;
    std::vector<int64_t> ids;
    for (const Row& row : rows_) {
      ids.push_back(row.result->tokens.back());
      positions.on_host.push_back(row.prompt_size() + std::ssize(row.result->tokens) - 1);
      positions.is_idle.push_back(row.result->has_ended);
    }
    positions.on_device = at::tensor(positions.on_host).to(transformer_.options().device());
    const auto [hidden, inputs] = transformer_.embed(at::tensor(ids).unsqueeze(1), {0, &positions});
    for (const LayerIndex index : transformer_.shape().layer_indices())
      transformer_.block(index)->forward(hidden, inputs, batch_.memory_of(index), before_chunk);
    return hidden.select(1, 0);
  }

  void check_exact_rows(const at::Tensor& hidden) const {
    if (is_finite(hidden)) return;
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      if (std::ranges::all_of(*rows_[i].job->plan, &FittedLayer::is_exact))
        check_no_overflow(hidden[i], transformer_.shape().name, "the model");
    }
  }

  void add_tokens(const std::vector<int64_t>& ids) {
    for (size_t i = 0; i < ids.size(); ++i) {
      Continuation& result = *rows_[i].result;
      if (result.has_ended) continue;
      result.tokens.push_back(ids[i]);
      result.has_ended = std::ranges::count(stop_.ids, ids[i]) > 0;
    }
  }

  void drop_ended() {
    std::vector<int64_t> live = indices_below<int64_t>(std::ssize(rows_));
    std::erase_if(live, [&](int64_t i) { return rows_[i].result->has_ended; });
    batch_.keep_only(live);
    std::erase_if(rows_, [](const Row& row) { return row.result->has_ended; });
  }

  Transformer& transformer_;
  Backend& backend_;
  const StopRule& stop_;
  std::vector<Row> rows_;
  int64_t capacity_;
  QuantizedBatch batch_;
};

}  // namespace

std::vector<Continuation> generate_batches(Transformer& transformer, Backend& backend,
                                           std::span<const Generation> all, const StopRule& stop,
                                           int64_t batch_bytes, const Progress& progress) {
  const ModelShape& shape = transformer.shape();
  std::vector<Continuation> results(all.size(), {{}, {BySlot<int64_t>(shape.layers.size())}});
  std::vector<Row> rows;
  for (size_t i = 0; i < all.size(); ++i) {
    Row& row = rows.emplace_back(Row{&all[i], &results[i]});
    if (all[i].is_prefilled) row.prefills = {{0, row.prompt_size()}};
  }
  std::ranges::stable_sort(rows, {}, &Row::prompt_size);
  const auto length_of = [&](const Row& row) { return row.prompt_size() + stop.most_tokens; };
  const auto bytes_of = [&](const Row& row) {
    return transformer.cache_bytes(length_of(row)) + transformer.pass_bytes(length_of(row)) +
           (shape.non_cache ? shape.non_cache->state_bytes : 0);
  };
  // Longrope's frequencies follow the length of a batch.
  const int64_t long_after = transformer.files().config.rope_of(shape.layers.front()).long_after;
  for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
    while (end < rows.size() && end - first < kMostSequences &&
           static_cast<int64_t>(end - first + 1) * bytes_of(rows[end]) <= batch_bytes &&
           (length_of(rows[first]) > long_after) == (length_of(rows[end]) > long_after))
      ++end;
    const std::span<const Row> batch = std::span(rows).subspan(first, end - first);
    const ResidentBlocks::Reservation room =
        transformer.reserve(std::ssize(batch) * bytes_of(batch.back()));
    BatchDecoder(transformer, backend, batch, stop)
        .run(batch,
             batch.size() == rows.size()
                 ? progress
                 : progress.within("Generating", static_cast<int64_t>(first), std::ssize(rows)));
  }
  return results;
}

}  // namespace kvlens
