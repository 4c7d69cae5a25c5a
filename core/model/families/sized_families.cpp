#include <array>

#include "core/model/families/llama_architecture.h"

namespace kvlens {
namespace {

constexpr std::array kSizedFamilies{
    Family{.model_type = "mimo_v2_flash",
           .architecture = &kLlama,
           .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 4,
               "head_dim": 192, "v_head_dim": 128, "sliding_window": 128,
               "sliding_window_pattern": 6, "first_k_dense_replace": 1})",
           .layer_pattern = LayerPattern::most_slide,
           .heads = Heads::more_if_sliding,
           .routing = Routing::deepseek_v3,
           .runs = false},
};

}  // namespace

std::span<const Family> sized_families() { return kSizedFamilies; }

}  // namespace kvlens
