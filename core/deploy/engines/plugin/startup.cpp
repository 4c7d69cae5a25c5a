// The checks with which the plugin stops vLLM at start-up.

#include <fmt/core.h>

#include "core/deploy/engines/common/any_gpu.h"
#include "core/deploy/engines/common/server_syntax.h"
#include "core/deploy/engines/plugin/kernels.h"
#include "core/deploy/engines/plugin/plugin.h"
#include "core/deploy/engines/vllm/backend.h"
#include "core/plan/serving/served_layer.h"
#include "core/runtime/backend/cache_view.h"

namespace kvlens::plugin {
namespace startup {
namespace {

constexpr auto kRefusedFlags = std::to_array<std::pair<const char*, const char*>>(
    {{"speculative-config", "speculative decoding"},
     {"kv-transfer-config", "a KV connector"},
     {"kv-offloading-size", "a KV connector"},
     {"pipeline-parallel-size", "pipeline parallelism"},
     {"decode-context-parallel-size", "context parallelism"},
     {"prefill-context-parallel-size", "context parallelism"},
     {"disable-hybrid-kv-cache-manager", "one block table for all layers"}});

std::string gpu_error(const Deployment& deployment) {
  return gpu_generation(deployment) >= kAmpere
             ? ""
             : "the plugin needs an NVIDIA GPU of compute capability 8.0 or later";
}

std::string model_error(const Plan& plan) {
  if (plan.is_gguf) return "the plugin does not serve a GGUF; use the checkpoint it was made from";
  return plan.kv_scheme == KvScheme::other
             ? "vLLM does not support the KV quantization that this model's config declares"
             : "";
}

std::string layer_error(const LayerPlan& layer, Keep keep) {
  std::string why = why_not_paged(layer, keep);
  if (!why.empty()) return why;
  for (const HeadGroup& group : as_served(layer, keep).head_groups()) {
    why = why_not_fused(group.plan.codecs, layer.shape.dim);
    if (!why.empty()) break;
  }
  return why;
}

}  // namespace
}  // namespace startup

std::string why_flags_refused(const EngineFlags& flags) {
  for (const auto& [name, feature] : startup::kRefusedFlags) {
    const auto given = flags.find(name);
    if (given == flags.end()) continue;
    const bool is_off = given->first.ends_with("parallel-size")
                            ? given->second == "1"
                            : switch_state(given->second) == false;
    if (!is_off)
      return fmt::format("the config has --{}, but the plugin does not support {}", name, feature);
  }
  const Deployment deployment{.flags = flags};
  if (const int64_t block = count_flag(deployment, "block-size", kPageUnit); block % kPageUnit != 0)
    return fmt::format("the config's --block-size is {}, but the plugin needs a multiple of {}",
                       block, kPageUnit);
  return vllm::attention_option(deployment, "backend").empty()
             ? ""
             : "the config's --attention-config names a backend, but the plugin brings its own";
}

std::string why_not_served(const Plan& plan, const LayerPlan& layer, const Deployment& deployment) {
  using namespace startup;
  std::string why = model_error(plan);
  if (why.empty()) why = why_not_on_gpu(deployment, gpu_error);
  if (why.empty() && deployment.drafts)
    why = "the plugin does not support speculative decoding, such as multi-token prediction";
  if (why.empty() && deployment.flags) why = why_flags_refused(*deployment.flags);
  return why.empty() ? layer_error(layer, plan.keep) : why;
}

bool can_serve(const Plan& plan, const LayerPlan& layer) {
  return startup::model_error(plan).empty() && startup::layer_error(layer, plan.keep).empty();
}

}  // namespace kvlens::plugin
