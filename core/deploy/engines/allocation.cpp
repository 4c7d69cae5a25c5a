#include "core/deploy/engines/allocation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/deploy/engines/compatibility.h"

namespace kvlens {
namespace {

MemoryJob memory_job(const Plan& plan, std::string_view setting, const Deployment& deployment) {
  static const EngineFlags none;
  return {plan, setting, deployment, deployment.flags ? *deployment.flags : none,
          deployment.context > 0 ? deployment.context : kMaxTokens};
}

std::vector<MemoryOption> options_for(const MemoryJob& job, const Engine& engine) {
  return engine.memory->options != nullptr ? engine.memory->options(job)
                                           : std::vector<MemoryOption>();
}

CacheBytes engine_bytes(const Plan& plan, const Engine& engine, std::string_view setting,
                        const Deployment& deployment) {
  const EngineFlags flags = flags_in_effect(plan, engine, setting, deployment);
  return engine.memory->bytes(memory_job(plan, setting, deployment).with(flags));
}

CacheBytes encoded_bytes(Plan plan) {
  return [plan = std::make_shared<const Plan>(std::move(plan))](int64_t tokens, int sequences) {
    return static_cast<double>(footprint(*plan, tokens).bytes) * sequences;
  };
}

bool knows_allocation(const Plan& plan, const Engine& engine) {
  return engine.memory != nullptr &&
         (engine.memory->knows_compressed_caches || !has_compressed_cache(plan));
}

int64_t whole_bytes(double bytes) {
  return static_cast<int64_t>(std::min(std::ceil(bytes), static_cast<double>(kMostCacheBytes)));
}

}  // namespace

std::optional<std::string> allocated_setting(const Plan& plan, const Engine& engine,
                                             const Deployment& deployment) {
  if (!knows_allocation(plan, engine)) return std::nullopt;
  // An engine's rules for the first and last layers do not count draft layers.
  Plan own = plan;
  std::erase_if(own.layers.items(), [&](const LayerPlan& layer) {
    return to_int(layer.shape.index) >= plan.layer_count;
  });
  if (own.layers.empty()) own = plan;
  const Compatibility found =
      check_compatibility(own, engine, {.vllm_fork = true, .deployment = deployment});
  if (!found.can_serve() || found.setting.served_as == "") return std::nullopt;
  return found.setting.served_as.value_or(found.setting.name);
}

std::string_view serving_title(const Engine& engine) {
  return (&engine == &kLlmCompressor ? kVllm : engine).title;
}

EngineFlags flags_in_effect(const Plan& plan, const Engine& engine, std::string_view setting,
                            const Deployment& deployment) {
  if (deployment.flags) return *deployment.flags;
  EngineFlags flags;
  for (const MemoryOption& option : options_for(memory_job(plan, setting, deployment), engine))
    flags[option.name] = option.value;
  return flags;
}

int64_t allocated_bytes(const Plan& plan, const Engine& engine, std::string_view setting,
                        const Deployment& deployment) {
  return whole_bytes(engine_bytes(plan, engine, setting, deployment)(deployment.context, 1));
}

CacheAllocator::CacheAllocator(const Plan& plan, const Deployment& deployment) {
  Plan unquantized = all_ignored(plan);
  const Engine* engine = engine_of(plan);
  const std::optional<std::string> setting =
      engine != nullptr ? allocated_setting(plan, *engine, deployment) : std::nullopt;
  is_engines_ = setting.has_value();
  state_bytes_ = [each = static_cast<double>(plan.state_bytes)](int64_t /*tokens*/, int sequences) {
    return each * sequences;
  };
  if (!setting) {
    bytes_ = encoded_bytes(plan);
    unquantized_bytes_ = encoded_bytes(std::move(unquantized));
    return;
  }
  const MemoryJob job = memory_job(plan, *setting, deployment);
  const EngineFlags flags = flags_in_effect(plan, *engine, *setting, deployment);
  bytes_ = engine->memory->bytes(job.with(flags));
  if (engine->memory->to_start != nullptr)
    starting_bytes_ = engine->memory->to_start(job.with(flags));
  if (knows_state(plan)) state_bytes_ = engine->memory->state(job.with(flags));
  unquantized_bytes_ = engine_bytes(unquantized, *engine, "", deployment);
}

int64_t CacheAllocator::to_start(int64_t tokens) const {
  return starting_bytes_ && tokens > 0
             ? whole_bytes(starting_bytes_(tokens, 1) + state_bytes_(tokens, 1))
             : 0;
}

Allocation CacheAllocator::operator()(int64_t tokens, int sequences) const {
  if (tokens <= 0 || sequences <= 0) return {0, 0, is_engines_};
  return {whole_bytes(bytes_(tokens, sequences)),
          whole_bytes(unquantized_bytes_(tokens, sequences)), is_engines_,
          std::min(whole_bytes(state_bytes_(tokens, sequences)), kMostCacheBytes / 2)};
}

std::vector<std::string> allocation_notes(const Plan& plan, const Deployment& deployment) {
  const Engine* engine = engine_of(plan);
  if (engine == nullptr) return {};
  if (!knows_allocation(plan, *engine)) {
    return {fmt::format("KV Lens does not know how {} allocates{}, so these are the encoded sizes.",
                        engine->title, engine->memory != nullptr ? " compressed caches" : "")};
  }
  const std::optional<std::string> setting = allocated_setting(plan, *engine, deployment);
  if (!setting) {
    return {fmt::format("{} cannot serve this plan, so these are the encoded sizes.",
                        serving_title(*engine))};
  }
  const MemoryJob job = memory_job(plan, *setting, deployment);
  const EngineFlags flags = flags_in_effect(plan, *engine, *setting, deployment);
  std::vector<std::string> notes = engine->memory->notes(job.with(flags));
  for (const MemoryOption& option : options_for(job, *engine)) {
    if (job.text(option.name) == option.value) continue;
    notes.push_back(fmt::format("{} {}={}, which an export sets. {}",
                                deployment.flags ? "This config lacks" : "These sizes need",
                                option.name, option.value, option.reason));
  }
  return notes;
}

std::vector<MemoryOption> memory_options(const Plan& plan, const Engine& engine,
                                         const Deployment& deployment) {
  const std::optional<std::string> setting = allocated_setting(plan, engine, deployment);
  if (!setting) return {};
  return options_for(memory_job(plan, *setting, deployment), engine);
}

}  // namespace kvlens
