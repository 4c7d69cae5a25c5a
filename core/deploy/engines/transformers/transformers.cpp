// transformers 5.27 has an FP8 cache, and a quanto cache of 2 or 4 bits, for all layers. Quanto's
// groups over tokens are left out: they fail unless the prompt's length is a multiple of their
// size.

#include "core/deploy/engines/transformers/transformers.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "core/base/json.h"
#include "core/deploy/engines/common/flags.h"
#include "core/deploy/engines/common/rewriting.h"
#include "core/deploy/engines/common/rounding_model.h"

namespace kvlens::transformers {
namespace {

constexpr int kDefaultGroup = 64;
/// The cache is filled at the second new token at the earliest.
constexpr int kSmallestBatch = 2;

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& /*options*/) {
  std::vector<EngineSetting> all{{"no cache_config", {}},
                                 {"fp8", on_both_sides("transformers_fp8")}};
  for (const char* name : {"quanto4", "quanto2"}) {
    Codec codec = on_both_sides(name).key;
    codec.group = std::gcd(kDefaultGroup, plan.layers.front().shape.dim.key);
    all.push_back({"quanto", {codec, codec}});
    const auto own = std::ranges::find_if(plan.layers, &LayerPlan::quantized);
    if (own == plan.layers.end() || own->codecs.key.scale != ScaleRule::range) continue;
    codec.group = own->codecs.key.group;
    codec.batch = std::max(own->codecs.key.batch, kSmallestBatch);
    all.push_back({"quanto", {codec, codec}});
  }
  return all;
}

std::string why_unsupported(const Plan& plan, const LayerPlan& layer, const EngineSetting& setting,
                            const ExportOptions& /*options*/) {
  if (layer.shape.attention.window > 0 || plan.is_hybrid)
    return "transformers' quantized cache does not support sliding windows or hybrid models";
  if (setting.name == "fp8") {
    return saved_fit(layer, Side::key) != nullptr
               ? "the preset has saved scales, but transformers takes its scales from each prompt"
               : "";
  }
  const int group = setting.codecs.key.group > 0 ? setting.codecs.key.group : layer.shape.dim.key;
  return layer.shape.dim.key % group == 0 && layer.shape.dim.value % group == 0
             ? ""
             : "the group size does not divide the head size, so quanto's groups would span tokens";
}

/// Its caches give back the new tokens as they came.
const RoundingModel kRounding{[](const Plan&, const LayerPlan&, const Deployment&) {
  LayerRounding result;
  result.simulated.prefill.exact_chunk = kMaxTokens;
  return result;
}};

Export write(const ExportJob& job) {
  using nlohmann::ordered_json;
  // A generation_config.json that is replaced keeps its other settings.
  const SourceFile* kept = file_to_keep(job.options, kTransformers);
  ordered_json config = ordered_json::parse(settings_in(kept) ? kept->text : "{}", nullptr, false);
  if (!config.is_object()) config = ordered_json::object();
  const ordered_json old_cache = config.value("cache_config", ordered_json());
  config.erase("cache_config");
  config["cache_implementation"] = "dynamic";
  Export result{{}, "model.generate(**inputs, **json.load(open(FILE)))"};
  if (job.setting.name == "fp8") {
    config["cache_implementation"] = "quantized";
    config["cache_config"] = {{"backend", "fp8"}};
    result.notes.emplace_back(
        "This needs a recent transformers, such as 5.27. Each prompt sets the scales, and prefill "
        "attends to unquantized keys and values.");
  } else if (const Codec& codec = job.setting.codecs.key; codec.is_lossy()) {
    config["cache_implementation"] = "quantized";
    config["cache_config"] = {
        {"backend", "quanto"},
        {"nbits", codec.bits},
        {"axis_key", 0},
        {"axis_value", 0},
        {"q_group_size", codec.group > 0 ? codec.group : job.plan.layers.front().shape.dim.key},
        {"residual_length", codec.batch}};
    result.notes.emplace_back(
        "This needs optimum-quanto. Prefill attends to unquantized keys and values. "
        "residual_length counts tokens from the end of the prompt.");
  }
  static const Regex quantizer_key(
      R"((backend|nbits|axis_(key|value)|q_group_size|residual_length)\z)");
  // Another kind of cache would stop at the old one's arguments.
  for (const auto& setting : old_cache.items()) {
    if (quantizer_key.matches_start(setting.key())) continue;
    result.notes.push_back(fmt::format("The old cache_config's setting {}: {} was removed.",
                                       setting.key(), setting.value().dump()));
  }
  result.files = {{job.output, config.dump(2) + "\n", &kTransformers}};
  return result;
}

int recognize(const YamlEntry& root, std::string_view /*text*/) {
  static const KnownFlags flags(
      "cache-(implementation|config)|-from-model-config",
      ".*-token-id|transformers-version|do-sample|temperature|top-[kp]|min-p|num-beams|use-cache|"
      "(max|min)-(length|new-tokens)|(repetition|length)-penalty|stop-strings");
  const bool has_own_name = root.node.IsMap() && root.origin->ends_with("generation_config.json");
  const bool is_blank = root.node.IsMap() && root.node.size() == 0;
  return flags.score(root) + (has_own_name || is_blank ? 1 : 0);
}

}  // namespace

}  // namespace kvlens::transformers

const kvlens::Engine kvlens::kTransformers{
    .name = "transformers",
    .title = "transformers",
    .file_name = "cache_config.json",
    .settings = transformers::settings,
    .why_unsupported = transformers::why_unsupported,
    .write = transformers::write,
    .read = transformers::read,
    .recognize = transformers::recognize,
    .check_existing = [](const SourceFile& file) { Json::parse(file.text, file.path); },
    .rounding = &transformers::kRounding};
