#pragma once

// The memory that an engine takes for a plan's cache.

#include "core/deploy/engines/common/memory_model.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {

/// Sizes saturate here.
constexpr int64_t kMostCacheBytes = int64_t{1} << 62;

/// The cache of a deployment's sequences. A hybrid model's recurrent state is counted apart.
struct Allocation {
  int64_t bytes = 0;
  int64_t unquantized_bytes = 0;  ///< that the same engine takes with no codec
  /// False where these are the encoded bytes: the plan has no target, the target cannot serve it,
  /// or its allocation is not known.
  bool is_engines = false;
  int64_t state_bytes = 0;

  double bits_per_value() const {
    return kUnquantizedBits * static_cast<double>(bytes) / static_cast<double>(unquantized_bytes);
  }
  double saved() const { return 1 - bits_per_value() / kUnquantizedBits; }
};

/// Lays a plan out once, as its target would on one GPU that has all of the plan's heads. Each size
/// then takes a few multiplications.
class CacheAllocator {
 public:
  CacheAllocator(const Plan& plan, const Deployment& deployment);

  /// Of `sequences` that each hold `tokens`. It never falls as either grows.
  Allocation operator()(int64_t tokens, int sequences = 1) const;
  /// With less room than this, the engine refuses a context of `tokens`. It is 0 if it has no such
  /// rule. It includes the state.
  int64_t to_start(int64_t tokens) const;

 private:
  CacheBytes starting_bytes_;
  CacheBytes bytes_;
  CacheBytes unquantized_bytes_;
  CacheBytes state_bytes_;
  bool is_engines_ = false;
};

inline Allocation allocation(const Plan& plan, const Deployment& deployment, int64_t tokens,
                             int sequences = 1) {
  return CacheAllocator(plan, deployment)(tokens, sequences);
}

/// The setting with which `engine` serves the plan. Nothing if it cannot, or if its allocation is
/// not known.
std::optional<std::string> allocated_setting(const Plan& plan, const Engine& engine,
                                             const Deployment& deployment);
/// Of the engine that allocates and runs this one's plans.
std::string_view serving_title(const Engine& engine);
/// With such a setting: the deployment's own flags, or else those that an export would set.
EngineFlags flags_in_effect(const Plan& plan, const Engine& engine, std::string_view setting,
                            const Deployment& deployment);
/// For a search among the plans of one such setting: the bytes of one sequence of the deployment's
/// context, with no check.
int64_t allocated_bytes(const Plan& plan, const Engine& engine, std::string_view setting,
                        const Deployment& deployment);

/// Sentences on where that is more than the encoded bytes, and on what would mend it.
std::vector<std::string> allocation_notes(const Plan& plan, const Deployment& deployment);

/// What an export to `engine` sets, and `allocation` assumes unless the deployment has its own
/// flags.
std::vector<MemoryOption> memory_options(const Plan& plan, const Engine& engine,
                                         const Deployment& deployment);

}  // namespace kvlens
