#include "core/engines/vllm.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/codec/codec_table.h"
#include "core/preset/preset_library.h"

namespace kvlens {
namespace {

// Each has the codecs of the built-in preset of its name.
constexpr std::string_view kForkDtype = "turboquant_k8v4_spec_nc";
constexpr auto kDtypes =
    std::to_array<std::string_view>({"fp8", "fp8_e5m2", "int8_per_token_head", "fp8_per_token_head",
                                     "int4_per_token_head", "turboquant_k8v4", "turboquant_4bit_nc",
                                     "turboquant_k3v4_nc", "turboquant_3bit_nc", kForkDtype});

std::string_view dtype_of(const LayerPlan& layer) {
  const auto* found = std::ranges::find(
      kDtypes, layer.codecs, [](std::string_view name) { return find_builtin(name)->codecs; });
  return layer.quantized() && found != kDtypes.end() ? *found : std::string_view();
}

std::string_view commonest_dtype(const Plan& plan) {
  std::string_view best;
  int64_t most = 0;
  for (const std::string_view dtype : kDtypes) {
    const int64_t count = std::ranges::count(plan.layers, dtype, dtype_of);
    if (count > most) std::tie(best, most) = std::pair(dtype, count);
  }
  return best;
}

void compare_codecs(const Plan& plan, VllmVerdict& verdict) {
  std::map<BySide<Codec>, std::vector<int>> others;
  for (const LayerPlan& layer : plan.layers) {
    if (layer.quantized() && (verdict.dtype.empty() || dtype_of(layer) != verdict.dtype)) {
      others[layer.codecs].push_back(layer.shape.index);
    }
  }
  for (const auto& [codecs, layers] : others) {
    verdict.differences.push_back(fmt::format(
        "{}: keys {} with values {} {}", layer_list(layers), label_of(codecs.key),
        label_of(codecs.value),
        verdict.dtype.empty()
            ? fmt::format("is none of {}", fmt::join(kDtypes.begin(), kDtypes.end() - 1, ", "))
            : fmt::format("is not {}, and vLLM takes one dtype for all layers", verdict.dtype)));
  }
}

void check_turboquant(const Plan& plan, VllmVerdict& verdict) {
  const auto refuse = [&](std::string_view reason, auto test) {
    const std::vector<int> layers = layers_where(plan, [&](const LayerPlan& layer) {
      return layer.quantized() && test(layer.shape, layer);
    });
    if (layers.empty()) return;
    verdict.differences.push_back(fmt::format("{}: {}", layer_list(layers), reason));
  };
  const int edge = std::min(2, plan.layer_count / 2);
  refuse("quantized here, but vLLM's TurboQuant always skips the first two and last two layers",
         [&](const LayerShape& shape, const LayerPlan&) {
           return shape.index < edge || shape.index >= plan.layer_count - edge;
         });
  refuse("vLLM's TurboQuant has no sliding windows or score caps; ignore these layers",
         [](const LayerShape& shape, const LayerPlan&) {
           return shape.attention.window > 0 || shape.attention.cap > 0;
         });
  refuse("vLLM's TurboQuant needs keys and values of one size, a power of two if keys are rotated",
         [](const LayerShape& shape, const LayerPlan& layer) {
           return shape.dim.key != shape.dim.value ||
                  (layer.codecs.key.rotation != Rotation::none &&
                   !std::has_single_bit(static_cast<unsigned>(shape.dim.key)));
         });
}

}  // namespace

VllmVerdict check_vllm(const Plan& plan, VllmBuild build) {
  VllmVerdict verdict;
  if (plan.model_has_kv_scheme) {
    verdict.differences.emplace_back(
        "the model's config declares a KV quantization of its own, which vLLM would apply");
  }
  if (std::ranges::none_of(plan.layers, &LayerPlan::quantized)) {
    verdict.dtype = "auto";
    return verdict;
  }
  verdict.dtype = commonest_dtype(plan);
  verdict.skip_layers =
      layers_where(plan, [](const LayerPlan& layer) { return !layer.quantized(); });
  verdict.needs_fork = verdict.dtype == kForkDtype;
  compare_codecs(plan, verdict);
  if (verdict.dtype.starts_with("turboquant_")) check_turboquant(plan, verdict);
  if (const std::vector<int> layers = layers_where(
          plan,
          [](const LayerPlan& layer) { return !layer.ignored && layer.arithmetic.is_lossy(); });
      !layers.empty()) {
    verdict.differences.push_back(
        fmt::format("{}: no flag of vLLM sets the attention's arithmetic", layer_list(layers)));
  }
  if (plan.keep != Keep()) {
    verdict.differences.push_back(
        fmt::format("the first {} and last {} tokens are kept here, but vLLM quantizes every token",
                    plan.keep.first, plan.keep.last));
  }
  if (verdict.needs_fork && build == VllmBuild::stock) {
    verdict.differences.push_back(
        fmt::format("{} exists only in a fork of vLLM, amd-dlimpus/vllm", kForkDtype));
  }
  return verdict;
}

std::string vllm_yaml(const Plan& plan, VllmBuild build) {
  plan.check_fits();
  VllmVerdict verdict = check_vllm(plan, build);
  if (std::ssize(plan.layers) != plan.layer_count) {
    verdict.differences.push_back(
        fmt::format("the capture has only {} of {} layers; export against the model's config.json",
                    plan.layers.size(), plan.layer_count));
  }
  if (!verdict.can_serve()) {
    throw InputError("vLLM cannot serve this plan:\n- {}", joined(verdict.differences, "\n- "));
  }

  // vLLM turns every key into a flag, so all else goes in comments. {:?} keeps a name on its line.
  std::string yaml = fmt::format(
      "# Preset {:?},\n# for a model of {} layers:\n#   vllm serve MODEL --config FILE\n",
      plan.name, plan.layer_count);
  if (verdict.needs_fork) yaml += "# Needs the fork amd-dlimpus/vllm.\n";
  if (verdict.dtype == "fp8")
    yaml += "# Scales are 1 unless the checkpoint\n# has k_scale and v_scale.\n";
  yaml += fmt::format("kv-cache-dtype: {}\n", verdict.dtype);
  if (!verdict.skip_layers.empty()) {
    yaml += fmt::format("kv-cache-dtype-skip-layers: [{}]\n", fmt::join(verdict.skip_layers, ", "));
  }
  return yaml;
}

void export_to_vllm(const Plan& plan, VllmBuild build, const std::filesystem::path& path) {
  const std::string yaml = vllm_yaml(plan, build);
  if (path.extension() != ".yaml" && path.extension() != ".yml" &&
      !std::filesystem::is_other(path)) {
    throw InputError("{}: vLLM reads only names that end in .yaml or .yml", path.string());
  }
  write_file(path, yaml);
}

}  // namespace kvlens
