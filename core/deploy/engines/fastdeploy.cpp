// FastDeploy takes one type for all layers. Its releases of 2025 and 2026 name and store their
// scales differently.

#include "core/deploy/engines/fastdeploy.h"

#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/deploy/engines/rewriting.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

using nlohmann::ordered_json;

/// The newer loader multiplies every number of its file by this, whatever the type.
constexpr double kLoaderFactor = 448;

bool is_older(const ExportOptions& options) {
  return options.convention == ScaleConvention::activation_quanter;
}

std::vector<Offer> offers(const Plan& /*plan*/, const ExportOptions& options) {
  std::vector<Offer> all{
      {"bfloat16", {}},
      {"int8", on_both_sides("fastdeploy_int8")},
      {"float8_e4m3fn", on_both_sides("fastdeploy_fp8")},
      {is_older(options) ? "int4" : "int4_zp", on_both_sides("fastdeploy_int4_zp")}};
  Codec by_head = all[1].codecs.key;
  by_head.per = Per::head;
  all.push_back(is_older(options) ? Offer{"int8", {by_head, by_head}}
                                  : Offer{"block_wise_fp8", on_both_sides("block_wise_fp8")});
  return all;
}

std::string objection(const Plan& /*plan*/, const LayerPlan& layer, const Offer& offer,
                      const ExportOptions& options) {
  if (layer.shape.mla) return "FastDeploy is not known to quantize the cache of MLA";
  if (!offer.codecs.key.has_static_scale()) return {};
  if (offer.codecs.key.zero_point && !is_older(options))
    return "FastDeploy reads zero points from a file only in the activation_quanter convention";
  if (is_older(options) && layer.shape.kv_heads % options.tensor_parallel != 0) {
    return fmt::format("{} KV heads cannot be dealt to {} ranks", layer.shape.kv_heads,
                       options.tensor_parallel);
  }
  return saved_fit(layer, Side::key) && saved_fit(layer, Side::value)
             ? ""
             : "the preset has no saved scales; calibrate it first";
}

/// One rank's share of the heads, as JSON with a line for each list.
std::string scale_file(const ExportJob& job, int rank, int ranks) {
  const ScaleConvention convention = job.options.convention;
  std::string lines;
  const auto add = [&](const std::string& key, const std::vector<float>& all, double factor) {
    std::vector<double> share;
    for (const float number : std::span(all).subspan(rank * all.size() / ranks, all.size() / ranks))
      share.push_back(number * factor);
    if (!share.empty())
      lines += fmt::format("{}\n  \"{}\": {}", lines.empty() ? "" : ",", key,
                           ordered_json(share).dump());
  };
  for (const LayerPlan& layer : job.plan.layers) {
    for (const Side side : kSides) {
      const std::string key = fmt::format(
          "ernie.layers.{}.self_attn.cache{}_matmul.{}", layer.shape.index, name_of(side).front(),
          is_older(job.options) ? "activation_quanter" : "activation_scale");
      add(key, saved_fit(layer, side)->scale,
          fastdeploy_step_factor(layer.codecs[side], convention));
      add(key + ".zero_point", saved_fit(layer, side)->zero_point, 1);
    }
  }
  return "{" + lines + "\n}\n";
}

std::string settings_of(const ExportJob& job) {
  const Codec& codec = job.offer.codecs.key;
  if (is_older(job.options)) {
    return fmt::format("cachekv_dtype: {}\nhas_zero_point: {}\nis_channel_wise: {}\n",
                       job.offer.setting, codec.zero_point, codec.per == Per::channel);
  }
  // Any types that the replaced file gives the weights stay.
  ordered_json quantization{{"quantization", "mix_quant"}};
  const std::optional<YamlEntry> root = settings_in(file_to_keep(job.options, kFastDeploy));
  if (const std::optional<YamlEntry> old = root ? root->find("quantization") : std::nullopt) {
    const ordered_json given =
        ordered_json::parse(old->is_one_value() ? old->text() : "", nullptr, false);
    if (!given.is_object() || given.value("quantization", "") != "mix_quant") {
      old->fail(
          "quantization: only a JSON text of mix_quant can take a cache type; rewrite it so, or "
          "export elsewhere");
    }
    quantization = given;
  }
  for (const char* key : {"kv_cache_quant_type", "is_channel_wise", "has_zero_point"})
    quantization.erase(key);
  if (codec.is_lossy()) quantization["kv_cache_quant_type"] = job.offer.setting;
  YAML::Emitter out;
  out << YAML::BeginMap << "quantization" << YAML::SingleQuoted << quantization.dump()
      << YAML::EndMap;
  return std::string(out.c_str()) + "\n";
}

Export write(const ExportJob& job) {
  const bool has_scales = job.offer.codecs.key.has_static_scale();
  const bool names_scales = has_scales && job.output.extension() == ".json";
  Export result{
      {{names_scales ? std::filesystem::path(job.output).replace_extension(".yaml") : job.output,
        {}}},
      is_older(job.options)
          ? "InferenceArgs(..., **yaml.safe_load(open(FILE)))"
          : "python -m fastdeploy.entrypoints.openai.api_server --model MODEL --config FILE"};
  if (!is_older(job.options))
    result.notes.emplace_back(
        "If the model's config.json has a quantization_config, FastDeploy reads only that; set "
        "kv_cache_quant_type there.");
  const int ranks = is_older(job.options) ? job.options.tensor_parallel : 1;
  for (int rank = 0; has_scales && rank < ranks; ++rank) {
    const std::string name =
        is_older(job.options) ? fastdeploy_rank_file(rank) : std::string(kFastDeployScaleFile);
    result.files.push_back(
        {names_scales && rank == 0 ? job.output : job.output.parent_path() / name,
         scale_file(job, rank, ranks)});
    if (rank > 0) continue;
    result.notes.push_back(
        fmt::format("The scales must lie in the model's folder as {}. As read in its source, "
                    "FastDeploy loads them only for its ERNIE models.",
                    name));
  }
  const std::vector<std::string_view> replaced =
      is_older(job.options)
          ? std::vector<std::string_view>{"cachekv-dtype", "has-zero-point", "is-channel-wise"}
          : std::vector<std::string_view>{"quantization"};
  // Only a server's file has settings to keep; scales and a model's config do not.
  ExportOptions for_config = job.options;
  const std::optional<YamlEntry> kept = settings_in(file_to_keep(job.options, kFastDeploy));
  if (names_scales || (kept && std::filesystem::path(*kept->origin).extension() == ".json"))
    for_config.replaced = for_config.source = std::nullopt;
  const ExportJob config_job{job.plan, job.offer, for_config, result.files[0].path};
  result.files[0].content = flag_file(config_job, file_to_keep(for_config, kFastDeploy), result,
                                      replaced, settings_of(config_job));
  return result;
}

}  // namespace

std::string fastdeploy_rank_file(int rank) { return fmt::format("cachekv_scales_{}.json", rank); }

double fastdeploy_step_factor(const Codec& codec, ScaleConvention convention) {
  // A file holds the largest magnitude, and only with a zero point of four bits the step itself.
  const bool holds_step =
      codec.zero_point && (codec.bits == 4 || convention == ScaleConvention::activation_scale);
  return (holds_step ? 1 : highest_level(codec)) * fastdeploy_zero_point_factor(convention);
}

double fastdeploy_zero_point_factor(ScaleConvention convention) {
  return convention == ScaleConvention::activation_scale ? 1 / kLoaderFactor : 1;
}

const Engine kFastDeploy{"fastdeploy", "FastDeploy", "fastdeploy.yaml", offers, objection, write};

}  // namespace kvlens
