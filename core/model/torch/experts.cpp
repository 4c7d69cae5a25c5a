#include "core/model/torch/experts.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

namespace kvlens {
namespace {

/// Up to this many parameters, copying an expert into a batch takes less time than starting its
/// own products.
int64_t largest_batched_expert(at::Device device) { return device.is_cuda() ? 24 << 20 : 1 << 15; }
constexpr int64_t kParametersPerBatch = 192 << 20;
/// Padding to this many rows costs nothing, as the product waits for the weights.
constexpr int64_t kFreeRows = 32;

/// Experts that run as one batched product. Each is padded to the rows of the first.
struct ExpertBatch {
  std::vector<int64_t> experts;
  int64_t rows = 0;

  int64_t all_rows() const { return std::ssize(experts) * rows; }
};

/// Puts experts with about as many rows together, so that under half of a batch is padding.
struct ExpertSchedule {
  ExpertSchedule(std::span<const int64_t> chosen, int64_t experts, int64_t most_experts,
                 int64_t most_rows) {
    std::vector<std::vector<int64_t>> by_expert(experts);
    for (int64_t i = 0; i < std::ssize(chosen); ++i) by_expert[chosen[i]].push_back(i);
    std::vector<int64_t> order = indices_below<int64_t>(experts);
    std::erase_if(order, [&](int64_t expert) { return by_expert[expert].empty(); });
    std::ranges::stable_sort(order, std::greater(),
                             [&](int64_t expert) { return by_expert[expert].size(); });
    const auto has_room = [&](const ExpertBatch& batch, int64_t rows) {
      return (2 * rows > batch.rows || batch.rows <= kFreeRows) &&
             std::ssize(batch.experts) < most_experts && batch.all_rows() + batch.rows <= most_rows;
    };
    for (const int64_t expert : order) {
      std::vector<int64_t>& own = by_expert[expert];
      if (batches.empty() || !has_room(batches.back(), std::ssize(own)))
        batches.push_back({{}, std::ssize(own)});
      batches.back().experts.push_back(expert);
      own.resize(batches.back().rows, std::ssize(chosen));
      places.insert(places.end(), own.begin(), own.end());
    }
  }

  std::vector<ExpertBatch> batches;
  /// For each row of each batch, its index in `chosen`. Padding has the index past the last.
  std::vector<int64_t> places;
};

}  // namespace

Experts::Experts(const DecoderConfig& config, std::span<const MlpWeights> weights,
                 at::TensorOptions options, bool keeps)
    : config_(config), weights_(weights), options_(options), kept_(keeps ? weights.size() : 0) {}

std::shared_ptr<const Mlp> Experts::expert(int64_t index) const {
  if (!kept_.empty() && kept_[index]) return kept_[index];
  const WithAutograd weights;
  auto loaded = std::make_shared<const Mlp>(weights_[index], config_.activation, options_);
  if (!kept_.empty()) kept_[index] = loaded;
  return loaded;
}

void Experts::run_one_by_one(const at::Tensor& x, const ExpertChoices& choices,
                             const at::Tensor& sum,
                             const std::function<void()>& before_chunk) const {
  const at::Tensor chosen = choices.experts.flatten();
  const std::vector<int64_t> counts = to_vector<int64_t>(chosen.bincount());
  const at::Tensor places = chosen.argsort(/*stable=*/true, 0);
  const at::Tensor all_rows = places.floor_divide(config_.moe.top_k);
  const at::Tensor all_weights = choices.weights.take(places).unsqueeze(1);
  for (int64_t index = 0, first = 0; index < std::ssize(counts); ++index) {
    if (counts[index] == 0) continue;
    const std::shared_ptr<const Mlp> mlp = expert(index);
    for (const int64_t end = first + counts[index]; first < end;) {
      before_chunk();
      const int64_t count = std::min(rows_per_pass(x.device()), end - first);
      const at::Tensor rows = all_rows.narrow(0, first, count);
      const at::Tensor weights = all_weights.narrow(0, first, count);
      const at::Tensor inputs = x.index_select(0, rows);
      // No row chooses an expert twice, so these sums have one order.
      sum.index_add_(0, rows,
                     weighs_inputs() ? (*mlp)(inputs.mul_(weights)).to(at::kFloat)
                                     : (*mlp)(inputs).mul(weights));
      first += count;
    }
  }
}

void Experts::run_in_batches(const at::Tensor& x, const ExpertChoices& choices,
                             const at::Tensor& sum,
                             const std::function<void()>& before_chunk) const {
  const int64_t top_k = config_.moe.top_k;
  const int64_t count = choices.experts.numel();
  const ExpertSchedule schedule(to_vector<int64_t>(choices.experts), config_.moe.experts,
                                kParametersPerBatch / config_.expert_parameters(),
                                2 * rows_per_pass(x.device()));
  const at::Tensor places = at::tensor(schedule.places).to(x.device());
  const at::Tensor sources = places.clamp_max(count - 1);
  const at::Tensor rows = sources.floor_divide(top_k);
  const at::Tensor outputs = at::empty({count + 1, x.size(1)}, x.options());
  int64_t first = 0;
  for (const ExpertBatch& batch : schedule.batches) {
    before_chunk();
    const auto own = [&](const at::Tensor& all) { return all.narrow(0, first, batch.all_rows()); };
    std::vector<const Mlp*> mlps;
    mlps.reserve(batch.experts.size());
    for (const int64_t index : batch.experts) mlps.push_back(expert(index).get());
    const at::Tensor inputs = x.index_select(0, own(rows));
    if (weighs_inputs()) inputs.mul_(choices.weights.take(own(sources)).unsqueeze(1));
    outputs.index_copy_(0, own(places),
                        Mlp::batched(mlps, inputs.unflatten(0, {-1, batch.rows})).flatten(0, 1));
    first += batch.all_rows();
  }
  const at::Tensor by_rank = outputs.narrow(0, 0, count).unflatten(0, {-1, top_k});
  for (int64_t rank = 0; rank < top_k; ++rank) {
    weighs_inputs() ? sum.add_(by_rank.select(1, rank))
                    : sum.addcmul_(by_rank.select(1, rank), choices.weights.narrow(1, rank, 1));
  }
}

at::Tensor Experts::operator()(const at::Tensor& x, const ExpertChoices& choices,
                               const std::function<void()>& before_chunk) const {
  at::Tensor sum = at::zeros(x.sizes(), choices.weights.options());
  if (kept_.empty() || config_.expert_parameters() > largest_batched_expert(x.device())) {
    run_one_by_one(x, choices, sum, before_chunk);
    return sum;
  }
  const int64_t step = rows_per_pass(x.device());
  for (int64_t first = 0; first < x.size(0); first += step) {
    const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + step); };
    run_in_batches(part(x), {part(choices.experts), part(choices.weights)}, part(sum),
                   before_chunk);
  }
  return sum;
}

}  // namespace kvlens
