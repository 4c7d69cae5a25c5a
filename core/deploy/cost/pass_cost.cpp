#include "core/deploy/cost/pass_cost.h"

#include <algorithm>

namespace kvlens {

std::string_view name_of(Bound bound) {
  constexpr std::array kNames{"memory", "matrix", "vector"};
  return kNames[static_cast<size_t>(bound)];
}

Bound Cost::bound() const {
  return static_cast<Bound>(std::ranges::max_element(seconds_by_bound) - seconds_by_bound.begin());
}

Cost& Cost::operator+=(const Cost& other) {
  work += other.work;
  for (size_t i = 0; i < seconds_by_bound.size(); ++i)
    seconds_by_bound[i] += other.seconds_by_bound[i];
  return *this;
}

Cost cost_of(const Work& work, const GpuProfile& gpu) {
  Cost cost{work};
  if (work.bytes() == 0) return cost;  // there is no such operation
  double matrix = 0;
  for (size_t type = 0; type < work.matrix.size(); ++type) {
    if (work.matrix[type] == 0) continue;
    matrix += work.matrix[type] /
              (gpu.matrix_rate(static_cast<OperandType>(type)) * gpu.compute_efficiency);
  }
  const double vector = work.vector / (gpu.vector_rate * gpu.compute_efficiency);
  const double memory = std::max(work.bytes(), work.bytes_streamed / gpu.reread_speedup) /
                        (gpu.bandwidth * gpu.memory_efficiency);
  const Bound bound = memory >= matrix + vector ? Bound::memory
                      : matrix >= vector        ? Bound::matrix
                                                : Bound::vector;
  cost.seconds_by_bound[static_cast<size_t>(bound)] =
      std::max(memory, matrix + vector) + (matrix > 0 ? gpu.matrix_overhead : gpu.vector_overhead) +
      work.partial_outputs * gpu.merge_overhead;
  return cost;
}

PassCost cost_of(const LayerPlan& layer, Keep keep, Pass pass, const GpuProfile& gpu) {
  const Cost attention = cost_of(attention_work(layer, keep, pass, gpu.heads_per_read), gpu);
  PassCost cost{cost_of(quantize_work(layer, pass), gpu),
                cost_of(cache_write_work(layer, pass), gpu), attention};
  // A shared cache is written once, and each of its layers attends over it.
  for (size_t i = 0; i < layer.shape.readers.size(); ++i) cost.attention += attention;
  return cost;
}

PassCost cost_of(const Plan& plan, Pass pass, const GpuProfile& gpu) {
  PassCost total;
  for (const LayerPlan& layer : plan.layers) {
    const PassCost own = cost_of(layer, plan.keep, pass, gpu);
    total.quantize += own.quantize;
    total.cache_write += own.cache_write;
    total.attention += own.attention;
  }
  return total;
}

}  // namespace kvlens
