#pragma once

// The part of a family's description that gives the shape of its cache.

namespace kvlens {

/// Which layers do not attend to all tokens, where the config has no `layer_types`.
enum class LayerPattern {
  none,
  all_slide,          ///< unless `sliding_window` is null
  all_slide_if_used,  ///< with `use_sliding_window`
  later_ones_slide,   ///< with `use_sliding_window`, from `max_window_layers` on
  most_slide,         ///< but for every `sliding_window_pattern`th
  most_recur,         ///< linear attention, but for every `full_attention_interval`th
  most_chunked,       ///< `attention_chunk_size`, in the layers that have RoPE
  one_part_each,      ///< a recurrence, attention or an MLP, by `hybrid_override_pattern`
  listed_slide,       ///< as `all_slide`, but `layer_types` may choose any
  listed,             ///< none, but `layer_types` may choose any
  listed_recur,       ///< linear attention, but for `linear_attn_config.full_attn_layers`
  by_block,           ///< `block_configs` gives each layer's KV heads, or takes its attention away
};

enum class Heads {
  alike,
  latent,                   ///< MLA
  wider_if_full,            ///< Gemma 4's full layers have heads of their own number and size
  more_if_sliding,          ///< as in MiMo, whose values also have a size of their own
  more_queries_if_sliding,  ///< as in Step 3.5
  indexed,                  ///< alike, and MiniMax-M3's sparse layers also cache an indexer's key
  indexed_latent,           ///< MLA, with the indexer of DeepSeek Sparse Attention
  compressed  ///< DeepSeek-V4: one vector is key and value, in a window and compressed before it
};

/// How the layers that have no attention mix tokens.
enum class RecurrenceKind {
  none,
  gated_delta_net,
  fused_gated_delta_net,  ///< Qwen3-Next interleaves its input projections by head
  mamba2
};

}  // namespace kvlens
