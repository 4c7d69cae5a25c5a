// How a study holds its deployment, and the engine that each result was measured for.

#include "core/deploy/engines/loaded_scales.h"
#include "core/workbench/study/archive.h"

namespace kvlens {
namespace {

constexpr size_t kMostFlags = 256;

auto whole_from(int64_t low, int64_t high) {
  return [=](const Archive& item, auto& value) { item.whole(value, low, high); };
}

void record_share(const Archive& a, double& share) {
  a.real(share);
  a.require(share >= 0 && share <= 1, "a number from 0 to 1");
}

/// Whole, as a profile's file may be on another machine.
void record_gpu(const Archive& a, GpuProfile& gpu) {
  a["name"].text(gpu.name);
  a["title"].text(gpu.title);
  a["device"].text(gpu.device);
  a["sources"].texts(gpu.sources);
  a["memory_bytes"].whole(gpu.memory_bytes, 1, Archive::kAny);
  a["compute_capability"].whole(gpu.compute_capability, 0, 999);
  a["amd"].flag(gpu.is_amd);
  a["heads_per_read"].whole(gpu.heads_per_read, 1, kMaxHeads);
  const auto record_rate = [](const Archive& item, double& rate) {
    item.real(rate);
    item.require(std::isfinite(rate) && rate >= 0, "a number of at least 0");
  };
  for (const auto& [key, rate] : {std::pair{"bandwidth", &gpu.bandwidth},
                                  {"vector_rate", &gpu.vector_rate},
                                  {"compute_efficiency", &gpu.compute_efficiency},
                                  {"memory_efficiency", &gpu.memory_efficiency},
                                  {"matrix_overhead", &gpu.matrix_overhead},
                                  {"vector_overhead", &gpu.vector_overhead},
                                  {"merge_overhead", &gpu.merge_overhead},
                                  {"reread_speedup", &gpu.reread_speedup}})
    record_rate(a[key], *rate);
  a["matrix_rates"].map(gpu.matrix_rates,
                        [&](const Archive& item, OperandType& type, double& rate) {
                          item["type"].choice(type, kOperandTypeNames);
                          record_rate(item["rate"], rate);
                        });
}

void record_sizes(const Archive& a, ServerSizes& sizes) {
  a["context"].maybe(sizes.context, whole_from(1, kMaxTokens));
  a["batch"].maybe(sizes.batch, whole_from(1, kMaxBatch));
  a["tensor_parallel"].maybe(sizes.gpus, whole_from(1, kMaxRanks));
  a["memory_utilization"].maybe(sizes.utilization, record_share);
}

void record_flags(const Archive& a, EngineFlags& flags) {
  a.map(flags, [](const Archive& item, std::string& name, std::string& value) {
    item["name"].text(name);
    item["value"].text(value);
  });
  a.require(flags.size() <= kMostFlags, "fewer flags");
}

}  // namespace

void record_choice(const Archive& a, DeploymentChoice& choice) {
  a["target"].maybe(choice.engine,
                    [](const Archive& item, const Engine*& engine) { item.engine(engine); });
  a["gpu"].maybe(choice.gpu, record_gpu);
  a["vram_bytes"].maybe(choice.vram_bytes, whole_from(1, Archive::kAny));
  record_sizes(a, choice.sizes);
  a["weight_bytes"].maybe(choice.weight_bytes, whole_from(0, Archive::kAny));
  a["mtp"].flag(choice.drafts);
  a["server"].maybe(choice.server, [](const Archive& item, ServerSetup& server) {
    item["engine"].text(server.engine);
    item["model"].text(server.model);
    record_sizes(item, server.sizes);
    record_flags(item["flags"], server.flags);
  });
}

void record_deployment(const Archive& a, Deployment& deployment) {
  a["target"].engine(deployment.target.engine);
  a["follows_presets"].flag(deployment.target.follows_presets);
  record_gpu(a["gpu"], deployment.gpu);
  a["context"].whole(deployment.context, 0, kMaxTokens);
  a["batch"].whole(deployment.batch, 1, kMaxBatch);
  a["tensor_parallel"].whole(deployment.gpus, 1, kMaxRanks);
  record_share(a["memory_utilization"], deployment.utilization);
  a["mtp"].flag(deployment.drafts);
  a["weight_bytes"].maybe(deployment.weight_bytes, whole_from(0, Archive::kAny));
  a["flags"].maybe(deployment.flags, record_flags);
}

void record_rounding(const Archive& a, EngineRounding& rounding) {
  a["queries"].codec(rounding.queries);
  a["query_scales"].list(rounding.query_scales, 0, kMaxHeads,
                         [](const Archive& item, float& scale) { item.real(scale); });
  a["pairs_key_channels"].flag(rounding.pairs_key_channels);
  if (const Archive prefill = a["prefill"]; prefill.is_present()) {
    prefill["exact_chunk"].whole(rounding.prefill.exact_chunk, 0, kMaxTokens);
    prefill["shortest_chunk"].whole(rounding.prefill.shortest_chunk, 0, kMaxTokens);
    prefill["rounds_queries"].flag(rounding.prefill.rounds_queries);
  }
}

void record_served(const Archive& a, const Preset& preset, Plan& plan) {
  const Engine* engine = find_engine(plan.target);
  if (a["target"].is_present()) a["target"].engine(engine);
  if (a.is_reading()) {
    const ModelShape& shape = a.store().shape;
    plan = resolve(engine != nullptr ? with_loaded_scales(preset, shape, *engine) : preset, shape);
    plan.target = engine != nullptr ? engine->name : "";
  }
  a.require(plan.fit_errors.empty(), "a preset whose scales can be used");
  if (engine == nullptr) return;
  a["rounding"].by_slot(plan.layers, [](const Archive& item, LayerPlan& layer) {
    record_rounding(item, layer.rounding);
  });
}

}  // namespace kvlens
