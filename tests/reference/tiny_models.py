"""Random-weight checkpoints of each family, with awkward shapes, written by transformers.

Run with a folder, it writes the model that the window's tests load.
"""

import sys

import tokenizers
import torch
import transformers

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
}


def save_tiny_model(name, folder, dtype=torch.float32, **options):
    family, settings = CONFIGS[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # Fresh norms are all ones and fresh biases zero, which would hide a tensor that is not used.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    model.to(dtype).save_pretrained(folder, **options)
    return folder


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
