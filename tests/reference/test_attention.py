"""Holds the CPU's attention and its gradients to transformers' eager attention in float64."""

import json
import random
from types import SimpleNamespace

import numpy as np
import torch
from conftest import Program
from safetensors.torch import save_file
from transformers import masking_utils
from transformers.models.gemma2.modeling_gemma2 import eager_attention_forward as with_cap
from transformers.models.gpt_oss.modeling_gpt_oss import eager_attention_forward as with_sinks


def random_case(seed):
    """Its sizes lie on both sides of the kernels' blocks, chunks and panels."""
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    count, kv_heads, group = choose([24, 64, 65, 150]), choose([1, 3]), choose([1, 4])
    length = count + choose([0, 1, 63, 200])
    key_dim, value_dim = choose([(6, 6), (64, 64), (80, 80), (130, 24)])
    tensors = {
        "queries": torch.randn(1, kv_heads * group, count, key_dim),
        "keys": torch.randn(1, kv_heads, length, key_dim),
        "values": torch.randn(1, kv_heads, length, value_dim),
        "gradient": torch.randn(1, kv_heads * group, count, value_dim),
    }
    window, is_chunked = choose([(0, False), (0, False), (5, False), (100, False), (48, True)])
    cap = choose([0, 0, 3.0])
    if not cap and choose([False, True]):
        tensors["sinks"] = 3 * torch.randn(kv_heads * group)
    scale = choose([1, 4]) * key_dim**-0.5
    return tensors, {"scale": scale, "window": window, "cap": cap, "is_chunked": is_chunked}


def mask_of(count, length, window, is_chunked):
    sees = masking_utils.causal_mask_function
    if is_chunked:
        sees = masking_utils.chunked_causal_mask_function(window, torch.zeros(1, dtype=torch.long))
    elif window:
        sees = masking_utils.sliding_window_causal_mask_function(window)
    positions = torch.arange(length)
    return torch.where(sees(0, 0, positions[-count:, None], positions), 0, -torch.inf)[None, None]


def expected(tensors, scale, window, cap, is_chunked):
    inputs = [tensors[name].double().requires_grad_() for name in ("queries", "keys", "values")]
    (_, heads, count, _), (_, kv_heads, length, _) = inputs[0].shape, inputs[1].shape
    module = SimpleNamespace(
        num_key_value_groups=heads // kv_heads, training=False, sinks=tensors.get("sinks")
    )
    attend = with_sinks if "sinks" in tensors else with_cap
    mask = mask_of(count, length, window, is_chunked)
    output = attend(module, *inputs, mask, scaling=scale, softcap=cap or None)[0].transpose(1, 2)
    return [output.detach(), *torch.autograd.grad(output, inputs, tensors["gradient"].double())]


def test_outputs_and_gradients_match_on_every_instruction_set(tmp_path):
    cases = {tmp_path / str(seed): random_case(seed) for seed in range(60)}
    for folder, (tensors, settings) in cases.items():
        folder.mkdir()
        save_file(tensors, folder / "case.safetensors")
        (folder / "case.json").write_text(json.dumps(settings))
    Program("kvlens-attention-probe")(*cases)
    for folder, (tensors, settings) in cases.items():
        theirs = [part.flatten() for part in expected(tensors, **settings)]
        sizes = [len(part) for part in theirs]
        runs = torch.from_numpy(np.fromfile(folder / "results", np.float32)).view(-1, sum(sizes))
        for ours, reference in zip(runs.split(sizes, 1), theirs, strict=True):
            assert (ours - reference).abs().max() < 2e-5 * reference.abs().max(), (folder, settings)
