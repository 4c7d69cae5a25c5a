"""Random-weight checkpoints of each family, with awkward shapes, written by transformers.

Run with a folder, it writes the model that the window's tests load.
"""

import copy
import json
import sys

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

SHAPE = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
GPT2 = {"vocab_size": 97, "n_embd": 60, "n_layer": 3, "n_head": 3, "n_positions": 700}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 2.5}
WINDOWS = {"use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256}
DEEPSEEK_YARN = YARN | {"mscale": 0.9, "mscale_all_dim": 0.7}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.2, 1.7],
    "long_factor": [1.1, 3.0, 7.5],
}
QWEN_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 22}
GROUPED_EXPERTS = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 22,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.5,
}
MLA = (
    SHAPE
    | GROUPED_EXPERTS
    | {
        "num_key_value_heads": 6,
        "kv_lora_rank": 28,
        "q_lora_rank": 18,
        "qk_nope_head_dim": 14,
        "qk_rope_head_dim": 12,
        "v_head_dim": 10,
        "rms_norm_eps": 0.01,
    }
)
GEMMA = SHAPE | {"head_dim": 20, "query_pre_attn_scalar": 13, "sliding_window": 37}
GEMMA3 = GEMMA | {"sliding_window_pattern": 3, "rope_scaling": {"rope_type": "linear", "factor": 8}}
PHI3 = SHAPE | {"pad_token_id": 0, "eos_token_id": 1}
GPT_OSS = SHAPE | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "head_dim": 20,
    "sliding_window": 37,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
}
MIXTRAL = SHAPE | {"num_local_experts": 5, "num_experts_per_tok": 2}
MINISTRAL3_ROPE = DEEPSEEK_YARN | {
    "rope_theta": 1e6,
    "original_max_position_embeddings": 128,
    "factor": 16.0,
    "llama_4_scaling_beta": 0.4,
}
NEOX = {key: size for key, size in SHAPE.items() if key != "num_key_value_heads"}
LLAMA4 = MIXTRAL | {
    "num_hidden_layers": 4,
    "head_dim": 20,
    "intermediate_size": 22,
    "intermediate_size_mlp": 70,
    "attention_chunk_size": 37,
    "no_rope_layer_interval": 3,
    "floor_scale": 50,
    "attn_scale": 0.4,
}
QWEN_HYBRID = SHAPE | {
    "num_hidden_layers": 5,
    "full_attention_interval": 2,
    "head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 14,
    "linear_conv_kernel_dim": 3,
}
QWEN_HYBRID_MOE = QWEN_HYBRID | QWEN_EXPERTS | {"shared_expert_intermediate_size": 26}
# Layers 4 and 6 read layer 2's window, and layers 5 and 7 read layer 3's cache.
GEMMA4 = SHAPE | {
    "num_hidden_layers": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 4,
    "num_kv_shared_layers": 4,
    "sliding_window": 37,
    "head_dim": 12,
    "global_head_dim": 20,
    "hidden_size_per_layer_input": 10,
    "vocab_size_per_layer_input": 256,
    "use_double_wide_mlp": True,
    "final_logit_softcapping": 3.0,
}
GEMMA4_WIDE = SHAPE | {
    "sliding_window": 37,
    "head_dim": 12,
    "global_head_dim": 32,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
}
GEMMA4_EXPERTS = {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 7,
    "top_k_experts": 3,
    "moe_intermediate_size": 22,
}
NEMOTRON = {key: size for key, size in SHAPE.items() if key != "num_hidden_layers"} | {
    "hybrid_override_pattern": "M*E-M*E",
    "head_dim": 20,
    "mamba_num_heads": 6,
    "mamba_head_dim": 10,
    "ssm_state_size": 14,
    "n_groups": 2,
    "chunk_size": 32,
    # transformers 5.17 clamps Mamba's time step at this, which engines and later releases do not.
    "time_step_min": 1e-9,
    "time_step_floor": 1e-9,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 22,
    "moe_shared_expert_intermediate_size": 26,
    "routed_scaling_factor": 1.5,
}

CONFIGS = {
    "llama": ("llama", SHAPE),
    "llama-biases": (
        "llama",
        SHAPE | {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"},
    ),
    "llama-linear-rope": ("llama", SHAPE | {"rope_parameters": LINEAR_ROPE}),
    "llama3-rope": ("llama", SHAPE | {"rope_parameters": LLAMA3_ROPE, "head_dim": 32}),
    "llama-bytes": ("llama", SHAPE | {"vocab_size": 256, "num_hidden_layers": 8, "head_dim": 32}),
    "mistral": ("mistral", SHAPE | {"sliding_window": None, "head_dim": 20}),
    "mistral-window": ("mistral", SHAPE | {"sliding_window": 50}),
    "qwen2": ("qwen2", SHAPE | {"tie_word_embeddings": True}),
    "qwen2-windows": ("qwen2", SHAPE | WINDOWS),
    "qwen3": ("qwen3", SHAPE | {"head_dim": 24}),
    "qwen3-biases-windows": ("qwen3", SHAPE | WINDOWS | {"head_dim": 16, "attention_bias": True}),
    "gpt2": ("gpt2", GPT2),
    "gpt2-scaled": ("gpt2", GPT2 | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 50}),
    "qwen3-yarn": ("qwen3", SHAPE | {"head_dim": 24, "rope_parameters": YARN}),
    "qwen3-moe": ("qwen3_moe", SHAPE | QWEN_EXPERTS | {"head_dim": 20, "norm_topk_prob": True}),
    "qwen3-moe-windows": ("qwen3_moe", SHAPE | QWEN_EXPERTS | WINDOWS | {"mlp_only_layers": [1]}),
    "glm4-moe": (
        "glm4_moe",
        SHAPE | GROUPED_EXPERTS | {"head_dim": 20, "use_qk_norm": True, "attention_bias": True},
    ),
    "deepseek-v2": (
        "deepseek_v2",
        MLA | {"topk_method": "group_limited_greedy", "rope_parameters": DEEPSEEK_YARN},
    ),
    "deepseek-v2-lite": ("deepseek_v2", MLA | {"q_lora_rank": None, "mlp_bias": True}),
    "deepseek-v3": (
        "deepseek_v3",
        MLA | {"rope_parameters": DEEPSEEK_YARN, "attention_bias": True},
    ),
    "deepseek-v3-halves": (
        "deepseek_v3",
        MLA | {"rope_interleave": False, "norm_topk_prob": False},
    ),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA3),
    "phi3": ("phi3", PHI3 | {"sliding_window": 50}),
    "phi3-short": (
        "phi3",
        PHI3 | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 1024},
    ),
    "phi3-long": (
        "phi3",
        PHI3 | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 64},
    ),
    "gpt-oss": ("gpt_oss", GPT_OSS),
    "mixtral": ("mixtral", MIXTRAL | {"sliding_window": 50}),
    "minimax-m2": (
        "minimax_m2",
        MIXTRAL
        | {"head_dim": 20, "partial_rotary_factor": 0.5, "bos_token_id": 1, "eos_token_id": 2},
    ),
    "ministral": (
        "ministral",
        SHAPE
        | {"head_dim": 20, "sliding_window": 37}
        | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"]},
    ),
    "ministral3": ("ministral3", SHAPE | {"head_dim": 20, "rope_parameters": MINISTRAL3_ROPE}),
    "gpt-neox": ("gpt_neox", NEOX | {"rotary_pct": 0.5, "rotary_emb_base": 500}),
    "gpt-neox-serial": (
        "gpt_neox",
        NEOX | {"use_parallel_residual": False, "attention_bias": False, "hidden_act": "gelu_fast"},
    ),
    "llama4": (
        "llama4_text",
        LLAMA4
        | {"num_experts_per_tok": 1, "rope_parameters": LLAMA3_ROPE | {"high_freq_factor": 1.0}},
    ),
    "llama4-interleaved": (
        "llama4_text",
        LLAMA4
        | {"interleave_moe_layer_step": 2, "use_qk_norm": False, "attention_bias": True}
        | {"no_rope_layers": [0, 1, 1, 0], "attention_chunk_size": 256},
    ),
    "qwen3-next": ("qwen3_next", QWEN_HYBRID_MOE | {"mlp_only_layers": [2]}),
    "qwen3.5": ("qwen3_5_text", QWEN_HYBRID | {"attention_bias": True}),
    "qwen3.5-moe": ("qwen3_5_moe_text", QWEN_HYBRID_MOE),
    "gemma4": ("gemma4_text", GEMMA4),
    "gemma4-moe": ("gemma4_text", GEMMA4_WIDE | GEMMA4_EXPERTS),
    "nemotron-h": ("nemotron_h", NEMOTRON | {"n_group": 4, "topk_group": 2}),
    "nemotron-h-latent": ("nemotron_h", NEMOTRON | {"moe_latent_size": 18, "mlp_bias": True}),
}
# One of each family that has something of its own.
FAMILIES = [
    "qwen3-moe",
    "glm4-moe",
    "deepseek-v2",
    "deepseek-v3",
    "gemma2",
    "gemma3",
    "phi3-long",
    "gpt-oss",
]
# Those with recurrent layers, shared caches or chunked windows.
MIXED_FAMILIES = ["qwen3-next", "qwen3.5", "gemma4", "nemotron-h", "llama4"]

TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2}


def with_axes(text, sections):
    rope = {"rope_type": "default", "mrope_section": sections}
    return text | {"rope_parameters": rope, "pad_token_id": 0}


MULTIMODAL = {
    "gemma3": (GEMMA3, TOWER),
    "llava": (SHAPE | {"model_type": "llama"}, TOWER),
    "llava_next": (SHAPE | {"model_type": "mistral"}, TOWER),
    "llava_onevision": (SHAPE | {"model_type": "qwen2"}, TOWER),
    "internvl": (SHAPE | {"model_type": "qwen3"}, TOWER),
    "mistral3": (SHAPE | {"model_type": "mistral"}, TOWER | {"model_type": "pixtral"}),
    "qwen2_vl": (with_axes(SHAPE, [2, 1, 1]), QWEN_TOWER | {"embed_dim": 16}),
    "qwen2_5_vl": (with_axes(SHAPE, [2, 1, 1]), QWEN_TOWER),
    "qwen3_vl": (with_axes(SHAPE | {"head_dim": 20}, [4, 3, 3]), QWEN_TOWER),
    "qwen3_vl_moe": (with_axes(SHAPE | QWEN_EXPERTS, [2, 1, 1]), QWEN_TOWER),
    "glm4v_moe": (with_axes(SHAPE | GROUPED_EXPERTS | {"head_dim": 16}, [2, 1, 1]), QWEN_TOWER),
    "qwen3_5": (with_axes(QWEN_HYBRID, [1, 1, 1]), QWEN_TOWER),
    "qwen3_5_moe": (with_axes(QWEN_HYBRID_MOE, [1, 1, 1]), QWEN_TOWER),
    "gemma4": (GEMMA4 | {"attention_k_eq_v": True, "use_bidirectional_attention": "vision"}, None),
    "gemma4_unified": (GEMMA4_WIDE, None),
    "llama4": (LLAMA4, TOWER | {"projector_input_dim": 16, "projector_output_dim": 16}),
    "kimi_k25": (MLA | {"model_type": "kimi_k2"}, TOWER | {"hidden_size": 32}),
}


def randomized(model):
    # Fresh norms are all ones and fresh biases zero, which would hide a tensor that is not used.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
        for name, tensor in model.state_dict().items():
            if name.endswith("e_score_correction_bias"):
                tensor.normal_(std=0.1)
            if name.endswith("gate_up_proj_bias"):  # to reach gpt-oss's clamps
                tensor.normal_(std=4)
            if name.endswith("layer_scalar"):
                tensor.uniform_(0.6, 1.2)
            if name.endswith("mixer.dt_bias"):
                tensor.normal_(mean=-2)
    return model


def random_model(family, settings, kind=transformers.AutoModelForCausalLM):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(settings))
    return randomized(kind.from_config(config))


def save_tiny_model(name, folder, dtype=torch.float32, changes=None, **options):
    family, settings = CONFIGS[name]
    random_model(family, settings | (changes or {})).to(dtype).save_pretrained(folder, **options)
    return folder


def save_multimodal_model(name, folder, **options):
    text, tower = MULTIMODAL[name]
    settings = {"text_config": text, "vision_config": tower}
    model = random_model(name, settings, transformers.AutoModelForImageTextToText)
    model.save_pretrained(folder, **options)
    return folder


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


def edit_weights(folder, edit):
    file = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    edit(tensors)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, file)


def save_byte_tokenizer(folder):
    """One token for each byte."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary = {byte: index for index, byte in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = byte_level
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(f"{folder}/tokenizer.json")


if __name__ == "__main__":
    save_byte_tokenizer(save_tiny_model("llama-bytes", sys.argv[1]))
