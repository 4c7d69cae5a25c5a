#include "core/model/gguf/gguf_mixers.h"

#include <algorithm>

#include "core/base/model_shape.h"
#include "core/model/config/text_config.h"

namespace kvlens {

void set_latent_heads(ConfigDraft& draft, const std::string& key, const std::string& value) {
  const auto head_size_at = [](const Json& size) { return size.integer(1, kMaxHeadDim); };
  draft.set("kv_lora_rank", head_size_at(draft["attention.kv_lora_rank"]));
  draft.copy("rope.dimension_count", "qk_rope_head_dim");
  draft.set("qk_nope_head_dim",
            head_size_at(draft[key]) - head_size_at(draft["rope.dimension_count"]), key);
  draft.set("v_head_dim", head_size_at(draft[value]), value);
  const int64_t rank = draft["attention.q_lora_rank"].integer(0, kMaxWidth, 0);
  draft.set("q_lora_rank", rank > 0 ? nlohmann::json(rank) : nullptr);
  draft.set("rope_parameters.partial_rotary_factor", 1);
}

void set_mla(ConfigDraft& draft) {
  set_latent_heads(draft, "attention.key_length_mla", "attention.value_length_mla");
  // The converter writes a tenth of `mscale_all_dim`, and drops `mscale`, which equals that.
  for (const char* setting : {"rope_parameters.mscale", "rope_parameters.mscale_all_dim"})
    draft.set(setting, 10 * draft["rope.scaling.yarn_log_multiplier"].real(0));
}

void set_mamba(ConfigDraft& draft) {
  draft.copy("ssm.conv_kernel", "conv_kernel");
  draft.copy("ssm.state_size", "ssm_state_size");
  draft.copy("ssm.group_count", "n_groups");
  draft.copy("ssm.time_step_rank", "mamba_num_heads");
  draft.set("mamba_head_dim",
            draft["ssm.inner_size"].positive() / draft["ssm.time_step_rank"].positive(),
            "ssm.inner_size");
  draft.set("use_conv_bias", draft.layer_tensor("ssm_conv1d.bias") != nullptr);
}

std::vector<int64_t> uncached_layers(ConfigDraft& draft) {
  std::vector<int64_t> marks = draft.by_layer(kKvHeadsKey, 1);
  const int64_t most = std::ranges::max(marks);
  for (int64_t& kv_heads : marks) {
    if (kv_heads != 0 && kv_heads != most)
      draft[kKvHeadsKey].fail("heads that differ by layer are not supported for this architecture");
    kv_heads = kv_heads == 0 ? 1 : 0;
  }
  return marks;
}

}  // namespace kvlens
