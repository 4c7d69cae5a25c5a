#include "core/deploy/engines/vllm/speed.h"

#include "core/deploy/engines/plugin/plugin.h"
#include "core/deploy/engines/plugin/pool.h"

namespace kvlens::plugin {
namespace {

EngineSpeed estimate_speed(const SpeedJob& job) {
  if (!job.own_kernels)
    return {.notes = {"Only this GPU's memory is known, so there are no times."}};
  std::vector<int64_t> windows;
  for (const PageGroup& group : pool_of(job.served).groups) windows.push_back(group.window);
  EngineSpeed speed = vllm::passes_around(job, windows);
  speed.attention = [own = job.own_kernels](CacheSlot slot, int batch, int64_t tokens) {
    return own(slot, batch, tokens, 1);
  };
  speed.notes.insert(speed.notes.begin(),
                     "Attention and cache writes are estimated from the GPU's profile for KV "
                     "Lens's own kernels.");
  return speed;
}

}  // namespace

const SpeedModel kSpeed{estimate_speed};

}  // namespace kvlens::plugin
