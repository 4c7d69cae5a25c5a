#include "core/model/gguf/gguf_rope.h"

#include <algorithm>
#include <cmath>

#include "core/base/model_shape.h"
#include "core/model/formats/ggml_types.h"

namespace kvlens {
namespace {

constexpr const char* kOriginalContextKey = "rope.scaling.original_context_length";

/// Empty if there is no such tensor, or if it cannot be read.
std::vector<float> frequency_divisors(const ConfigDraft& draft, const std::string& name) {
  const GgufFile& file = draft.file();
  const auto found = file.tensors.find(name + ".weight");
  if (found == file.tensors.end() || !file.weights_problem.empty()) return {};
  const StoredTensor& tensor = found->second;
  if (tensor.shape.size() != 1 || tensor.shape[0] > kMaxHeadDim)
    tensor.fail("expected one number for each pair of RoPE channels");
  std::vector<float> divisors = ggml_values(tensor);
  if (!std::ranges::all_of(divisors, [](float each) { return each > 0 && std::isfinite(each); }))
    tensor.fail("expected finite numbers above 0");
  return divisors;
}

void set_yarn(ConfigDraft& draft, const std::string& map) {
  draft.set(map + ".rope_type", "yarn");
  draft.copy("rope.scaling.yarn_truncate", map + ".truncate");
  draft.copy("rope.scaling.yarn_attn_factor", map + ".attention_factor");
  const auto copy_if_on = [&](const char* key, const char* ollamas_key, const char* setting) {
    if (const Json given = draft.any_of({key, ollamas_key}); given.is_on())
      draft.set(map + setting, given.real(), key);
  };
  copy_if_on("rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast", ".beta_fast");
  copy_if_on("rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow", ".beta_slow");
  copy_if_on("rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim", ".mscale_all_dim");
  draft.set(map + ".mscale", 1);
}

/// LongRoPE is the one type that takes any divisors. Llama 3's are the same at every length.
bool set_divisors(ConfigDraft& draft, const std::string& map) {
  const std::vector<float> always = frequency_divisors(draft, "rope_freqs");
  const auto divisors = [&](const char* name) {
    return always.empty() ? frequency_divisors(draft, name) : always;
  };
  if (divisors("rope_factors_short").empty()) return false;
  draft.set(map + ".rope_type", "longrope");
  draft.set(map + ".short_factor", divisors("rope_factors_short"), "rope.dimension_count");
  draft.set(map + ".long_factor", divisors("rope_factors_long"), "rope.dimension_count");
  draft.copy("rope.scaling.attn_factor", map + ".attention_factor", 1);
  return true;
}

}  // namespace

void set_rope(ConfigDraft& draft, const std::string& map, double base) {
  draft.set(map + ".rope_theta", base, "rope.freq_base");
  const double context = draft["context_length"].positive();
  const Json original = draft[kOriginalContextKey];
  for (const std::string& place : {map + ".", std::string()}) {
    draft.set(place + "original_max_position_embeddings",
              original.is_on() ? original.positive() : context, kOriginalContextKey);
  }
  const std::string type = draft["rope.scaling.type"].text("linear");
  const Json factor = draft.any_of({"rope.scaling.factor", "rope.scale_linear"});
  const bool is_scaled = type != "none" && factor.is_on() && factor.real() != 1;
  if (set_divisors(draft, map)) {
    if (is_scaled)
      draft.refuse_to_run("rope.scaling.factor", "the file also scales RoPE by a tensor");
  } else if (is_scaled) {
    draft.set(map + ".factor", factor.positive(), "rope.scaling.factor");
    draft.set(map + ".rope_type", type, "rope.scaling.type");
    if (type == "yarn") set_yarn(draft, map);
  }
}

double rotated_share(double channels, double head_size) {
  return std::nextafter(channels / head_size, 1.0);
}

void set_proportional_rope(ConfigDraft& draft, const std::string& map) {
  const std::vector<float> divisors = frequency_divisors(draft, "rope_freqs");
  const auto turned = std::ranges::count_if(divisors, [](float each) { return each < 1e20; });
  draft.set(map, {{"rope_type", "proportional"},
                  {"rope_theta", draft["rope.freq_base"].positive(1e6)},
                  {"partial_rotary_factor",
                   divisors.empty() ? 1
                                    : rotated_share(static_cast<double>(turned),
                                                    static_cast<double>(divisors.size()))}});
}

}  // namespace kvlens
