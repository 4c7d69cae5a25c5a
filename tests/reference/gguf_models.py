"""Writes GGUFs with the gguf package: bare headers, and tiny models of the plainer families."""

import json
import re

import gguf
import numpy as np
from safetensors.numpy import load
from safetensors.torch import load_file

# Byte-level BPE spells a space as Ġ, and a line end as Ċ.
ASCII_TOKENS = [*map(chr, range(ord("!"), ord("~") + 1)), "Ġ", "Ċ", "ĠĠ"]

KEYS = {
    "block_count": ["num_hidden_layers", "n_layer"],
    "context_length": ["max_position_embeddings", "n_positions"],
    "embedding_length": ["hidden_size", "n_embd"],
    "feed_forward_length": ["intermediate_size"],
    "attention.head_count": ["num_attention_heads", "n_head"],
    "attention.head_count_kv": ["num_key_value_heads"],
    "attention.key_length": ["head_dim"],
    "attention.value_length": ["head_dim"],
    "attention.layer_norm_rms_epsilon": ["rms_norm_eps"],
    "attention.layer_norm_epsilon": ["layer_norm_epsilon"],
    "attention.sliding_window": ["sliding_window"],
    "expert_count": ["num_local_experts"],
    "expert_used_count": ["num_experts_per_tok"],
}


def add_ascii_vocabulary(writer):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(ASCII_TOKENS)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(ASCII_TOKENS))
    writer.add_token_merges(["Ġ Ġ"])
    writer.add_add_bos_token(False)


def add_key(writer, key, value):
    """Whole numbers are unsigned, as llama.cpp wants them, except in lists."""
    kind = gguf.GGUFValueType.get_type(value)
    writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)


def write_gguf(path, architecture, keys, tensors=None, edit=add_ascii_vocabulary, **options):
    """The keys get the architecture's name in front. A tensor may be (array, type to store)."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in keys.items():
        add_key(writer, key if key.startswith("general.") else f"{architecture}.{key}", value)
    edit(writer)
    for name, tensor in (tensors or {}).items():
        numbers, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, gguf.quantize(numbers, kind) if kind else numbers, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_server_model(path, architecture="llama", layers=1, window=None):
    """The least that llama-server starts with: two heads of 128, and no vocabulary."""
    keys = {"block_count": layers, "context_length": 1 << 17, "vocab_size": 256}
    keys |= {"embedding_length": 256, "feed_forward_length": 256}
    keys |= {"attention.head_count": 2, "attention.layer_norm_rms_epsilon": 1e-5}
    if window:
        keys["attention.sliding_window"] = window
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    norms = {"attn_norm": 256, "ffn_norm": 256}
    if architecture == "gemma3":
        norms |= {"attn_q_norm": 128, "attn_k_norm": 128}
        norms |= {"post_attention_norm": 256, "post_ffw_norm": 256}
    matrix = np.random.default_rng(0).standard_normal((256, 256)).astype(np.float16)
    tensors = {"token_embd.weight": matrix, "output_norm.weight": np.ones(256, np.float32)}
    for layer in range(layers):
        for name in matrices:
            tensors[f"blk.{layer}.{name}.weight"] = matrix
        for name, size in norms.items():
            tensors[f"blk.{layer}.{name}.weight"] = np.ones(size, np.float32)
    return write_gguf(
        path, architecture, keys, tensors, lambda writer: writer.add_tokenizer_model("none")
    )


def gguf_parts(folder, architecture):
    """The keys and tensors that llama.cpp's converter makes of a model, but for RoPE's scaling."""
    config = json.loads((folder / "config.json").read_text())
    keys = {key: config[name] for key, names in KEYS.items() for name in names if config.get(name)}
    rope = config.get("rope_parameters", {})
    if base := rope.get("full_attention", rope).get("rope_theta", config.get("rope_theta")):
        keys["rope.freq_base"] = float(base)
    (kind,) = (kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, keys["block_count"])
    dim = config.get("head_dim") or keys["embedding_length"] // keys["attention.head_count"]

    tensors, experts = {}, {}
    for name, stored in load_file(folder / "model.safetensors").items():
        tensor = stored.float().numpy()
        if architecture == "llama" and re.search("[qk]_proj", name):
            pairs = tensor.reshape(-1, 2, dim // 2, *tensor.shape[1:])
            tensor = pairs.swapaxes(1, 2).reshape(tensor.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            tensor = tensor + 1
        if architecture == "gpt2" and ".c_" in name:
            tensor = tensor.T
        if expert := re.fullmatch(r"(.*experts)\.(\d+)(\..*)", name):
            experts.setdefault(expert[1] + expert[3], {})[int(expert[2])] = tensor
        else:
            tensors[name] = np.ascontiguousarray(tensor)
    for name, parts in experts.items():
        tensors[name] = np.stack([parts[index] for index in sorted(parts)])
    return keys, {names.get_name(name, [".weight", ".bias"]): x for name, x in tensors.items()}


def assert_runs_alike(model_probe, ids_file, device, reference, model):
    """The same logits, and the same captured keys, values and queries."""

    def outputs(path):
        capture, logits = ids_file.with_name("out.safetensors"), ids_file.with_name("logits")
        model_probe("check", path, ids_file, device, capture, logits)
        return load(capture.read_bytes()) | {"logits": np.fromfile(logits, np.float32)}

    expected, actual = outputs(reference), outputs(model)
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert np.linalg.norm(actual[name] - tensor) <= 1e-4 * np.linalg.norm(tensor), name
