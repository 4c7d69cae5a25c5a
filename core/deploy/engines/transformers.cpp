// transformers 5.17 has a quanto cache of 2 or 4 bits for all layers. Its groups over tokens are
// left out: they fail unless the prompt's length is a multiple of their size.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "core/deploy/engines/rewriting.h"

namespace kvlens {
namespace {

constexpr int kDefaultGroup = 64;
/// The cache is filled at the second new token at the earliest.
constexpr int kSmallestBatch = 2;

std::vector<Offer> offers(const Plan& plan, const ExportOptions& /*options*/) {
  std::vector<Offer> all{{"no cache_config", {}}};
  for (const char* name : {"quanto4", "quanto2"}) {
    Codec codec = on_both_sides(name).key;
    codec.group = std::gcd(kDefaultGroup, plan.layers[0].shape.dim.key);
    all.push_back({"quanto", {codec, codec}});
    const auto own = std::ranges::find_if(plan.layers, &LayerPlan::quantized);
    if (own == plan.layers.end() || own->codecs.key.scale != ScaleRule::range) continue;
    codec.group = own->codecs.key.group;
    codec.batch = std::max(own->codecs.key.batch, kSmallestBatch);
    all.push_back({"quanto", {codec, codec}});
  }
  return all;
}

std::string objection(const Plan& plan, const LayerPlan& layer, const Offer& offer,
                      const ExportOptions& /*options*/) {
  if (layer.shape.attention.window > 0 || plan.is_hybrid)
    return "the quantized cache of transformers refuses sliding windows and hybrid models";
  const int group = offer.codecs.key.group > 0 ? offer.codecs.key.group : layer.shape.dim.key;
  return layer.shape.dim.key % group == 0 && layer.shape.dim.value % group == 0
             ? ""
             : "the groups do not divide the head size, so quanto's would span tokens";
}

Export write(const ExportJob& job) {
  using nlohmann::ordered_json;
  // A generation_config.json that is replaced keeps its other settings.
  const SourceFile* kept = file_to_keep(job.options, kTransformers);
  ordered_json config = ordered_json::parse(settings_in(kept) ? kept->text : "{}", nullptr, false);
  if (!config.is_object()) config = ordered_json::object();
  config.erase("cache_config");
  config["cache_implementation"] = "dynamic";
  Export result{{}, "model.generate(**inputs, **json.load(open(FILE)))"};
  if (const Codec& codec = job.offer.codecs.key; codec.is_lossy()) {
    config["cache_implementation"] = "quantized";
    config["cache_config"] = {
        {"backend", "quanto"},
        {"nbits", codec.bits},
        {"axis_key", 0},
        {"axis_value", 0},
        {"q_group_size", codec.group > 0 ? codec.group : job.plan.layers[0].shape.dim.key},
        {"residual_length", codec.batch}};
    result.notes.emplace_back(
        "This needs optimum-quanto. The prompt's own pass reads no quantized token, and batches "
        "count from the prompt's end.");
  }
  result.files = {{job.output, config.dump(2) + "\n"}};
  return result;
}

}  // namespace

const Engine kTransformers{"transformers", "transformers", "cache_config.json",
                           offers,         objection,      write};

}  // namespace kvlens
