"""The cache that transformers really makes for a config. On the meta device it can be full size."""

import torch
import transformers

# It passes every default window and chunk, and leaves DeepSeek-V4's compressors at their fullest.
TOKENS = 8192 + 127


def meta_model(config):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config.get_text_config(), attn_implementation="eager", dtype=torch.bfloat16
        )
    model.set_experts_implementation("batched_mm")  # the others look at the routers' choices
    return model.eval()


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value] if value.dim() > 1 else []
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [tensor for item in items for tensor in tensors_in(item)]


def layer_values(layer, config):
    """How many numbers a layer holds: in its cache, its convolution and its recurrent state."""
    parts = {name: tensors_in(value) for name, value in vars(layer).items()}
    # transformers keeps one more input of a convolution than engines do.
    convolution = sum(tensor[..., 1:].numel() for tensor in parts.pop("conv_states", []))
    state = sum(tensor.numel() for tensor in parts.pop("recurrent_states", []))
    cached = 0
    if parts.pop("keys", None):
        # DeepSeek-V4's key is its value, which its plain sliding layers hold twice.
        sides = [layer.keys] if config.model_type == "deepseek_v4" else [layer.keys, layer.values]
        token = sum(side[:, :, 0].numel() for side in sides)
        if hasattr(config, "kv_lora_rank") and layer.keys.shape[1] > 1:
            # Some versions expand the latent before they cache it, which no engine does.
            token = len(layer.keys) * (config.kv_lora_rank + config.qk_rope_head_dim)
        # It also drops the oldest token of a window a step earlier.
        cached = token * min(layer.keys.shape[2] + layer.is_sliding, layer.get_seq_length())
        del parts["values"]
    cached += sum(tensor.numel() for part in parts.values() for tensor in part)
    return cached, convolution, state


def cache_values(model, tokens=TOKENS, batch=1):
    ids = torch.zeros(batch, tokens, dtype=torch.long, device=model.device)
    with torch.no_grad():
        cache = model(ids, use_cache=True).past_key_values
    layers = [layer_values(layer, model.config) for layer in cache.layers]
    return tuple(map(sum, zip(*layers, strict=True)))
