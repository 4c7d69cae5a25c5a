#include "core/measure/quality/cache_audit.h"

#include <fmt/core.h>

#include <numeric>

#include "core/deploy/engines/plan_warnings.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {

CacheAudit::CacheAudit(const Plan& plan) : counted_(plan.layers.size()), due_(plan.layers.size()) {}

void CacheAudit::add(const CacheLog& log, const Plan& plan, int64_t length, int64_t offset) {
  for (const CacheSlot slot : counted_.indices()) {
    counted_[slot] += log.quantized_values[slot];
    due_[slot] += footprint(plan.layers[slot], plan.keep, length).quantized_values;
  }
  longest_run_ = std::max(longest_run_, length);
  if (overflow_ || !log.overflow) return;
  overflow_ = log.overflow;
  overflow_->token += offset;
}

void CacheAudit::check(const Plan& plan) const {
  for (const CacheSlot slot : counted_.indices()) {
    // A sliding layer quantizes more than it holds at the end.
    if (counted_[slot] >= due_[slot]) continue;
    throw std::runtime_error(
        fmt::format("{}: layer {} quantized only {} values, but the plan requires {}", plan.name,
                    plan.layers[slot].shape.index, counted_[slot], due_[slot]));
  }
}

std::vector<std::string> CacheAudit::warnings(const Plan& plan) const {
  std::vector<std::string> all = plan_warnings(plan, longest_run_);
  if (overflow_) {
    all.push_back(
        fmt::format("Overflow in layer {}, KV head {}: the {} of token {} decodes to infinity or "
                    "NaN. Ignore this layer, or leave this token unquantized.",
                    overflow_->layer, overflow_->head, name_of(overflow_->side), overflow_->token));
  }
  return all;
}

int64_t CacheAudit::quantized_values() const {
  return std::reduce(counted_.begin(), counted_.end());
}

}  // namespace kvlens
