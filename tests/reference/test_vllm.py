"""Our bytes and our export against vLLM's own code.

VLLM_SOURCE names a folder into which vLLM's wheel was unpacked; it need not be installed.
"""

import argparse
import importlib
import logging
import os
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save_file

SOURCE = os.environ.get("VLLM_SOURCE")
pytestmark = pytest.mark.skipif(SOURCE is None, reason="VLLM_SOURCE is not set")

TURBOQUANT = "vllm.model_executor.layers.quantization.turboquant"
OPS = "vllm.v1.attention.ops"
DTYPES = ["turboquant_k8v4", "turboquant_4bit_nc", "turboquant_k3v4_nc", "turboquant_3bit_nc"]


@pytest.fixture(scope="module")
def vllm():
    """Imports single files of vLLM, without the packages around them and all that those need."""
    triton = importlib.import_module("triton")
    platform = mock.Mock(**{f"is_{kind}.return_value": False for kind in ("rocm", "xpu")})
    platform.fp8_dtype.return_value = torch.float8_e4m3fn
    surroundings = {
        "vllm.logger": {"init_logger": logging.getLogger},
        "vllm.platforms": {"current_platform": platform},
        "vllm.triton_utils": {"triton": triton, "tl": triton.language},
        "vllm.v1.attention.ops.triton_decode_attention": {"_fwd_kernel_stage2": None},
        "vllm.v1.kv_cache_interface": {
            "KVQuantMode": mock.Mock(INT4_PER_TOKEN_HEAD="int4"),
            "is_quantized_kv_cache": None,
        },
        "vllm.model_executor.layers.quantization.utils.quant_utils": {
            "FP8_DTYPE": torch.float8_e4m3fn,
            "get_fp8_min_max": lambda: (-448.0, 448.0),
        },
    }
    for name, members in surroundings.items():
        sys.modules[name] = types.SimpleNamespace(**members)
    for name in ("triton_attention_helpers", "triton_unified_attention"):
        sys.modules[f"{OPS}.{name}"] = mock.Mock()

    def load(name):
        parts = name.split(".")
        for depth in range(1, len(parts)):
            package = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType(name))
            package.__path__ = [str(Path(SOURCE, *parts[:depth]))]
        return importlib.import_module(name)

    return load


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 8])
def test_centroids_are_vllms(vllm, probe, tmp_path, bits):
    keys = torch.randn(1, 4000, 64, generator=torch.Generator().manual_seed(0))
    keys[0, :, 0] = torch.linspace(-9, 9, 4000)  # reaches the outermost levels
    keys /= keys.norm(dim=-1, keepdim=True)
    save_file({"layers.0.key": keys, "layers.0.value": keys.clone()}, tmp_path / "in")
    preset = tmp_path / "unrotated.yaml"
    preset.write_text(f"kvlens: 1\nkey: {{code: lloyd_max, bits: {bits}}}\nvalue: fp8")
    probe("encode", tmp_path / "in", preset, "cpu", tmp_path / "out")
    levels = load_file(tmp_path / "out")["key.decoded"].unique()
    assert torch.equal(levels, vllm(f"{TURBOQUANT}.centroids").get_centroids(64, bits))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("dim", [64, 128, 256])
@pytest.mark.parametrize("dtype", DTYPES)
def test_slots_are_vllms(vllm, probe, tmp_path, dtype, dim, device):
    tokens, heads = 1024, 2
    torch.manual_seed(0)
    keys, values = (3 * torch.randn(tokens, heads, dim).bfloat16() for _ in range(2))
    sides = {"layers.0.key": keys, "layers.0.value": values}
    save_file({name: x.transpose(0, 1).contiguous() for name, x in sides.items()}, tmp_path / "in")
    probe("encode", tmp_path / "in", dtype, device, tmp_path / "out")
    ours = {name: x.transpose(0, 1) for name, x in load_file(tmp_path / "out").items()}

    config = vllm(f"{TURBOQUANT}.config").TurboQuantConfig.from_cache_dtype(dtype, dim)
    centroids = vllm(f"{TURBOQUANT}.centroids").get_centroids(dim, config.centroid_bits).cuda()
    hadamard = torch.ones(1, 1)
    while len(hadamard) < dim:
        hadamard = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), hadamard)
    hadamard = (hadamard / dim**0.5).cuda()
    cache = torch.zeros(1, tokens, heads, config.slot_size_aligned, dtype=torch.uint8).cuda()
    vllm("vllm.v1.attention.ops.triton_turboquant_store").triton_turboquant_store(
        keys.cuda(),
        values.cuda(),
        cache,
        torch.arange(tokens, dtype=torch.int32).cuda(),
        hadamard,
        (centroids[1:] + centroids[:-1]) / 2,
        config.key_mse_bits,
        config.key_packed_size,
        config.value_quant_bits,
        config.key_fp8,
    )
    their_keys, their_values = cache[0].cpu().tensor_split([config.key_packed_size], -1)
    key_share = (ours["key.packed"] != their_keys).float().mean()
    value_share = (ours["value.packed"] != their_values).float().mean()
    print(f"bytes that differ: keys {key_share:.1e}, values {value_share:.1e}")
    assert key_share < 1e-4
    assert value_share < 5e-3  # Triton's division is approximate, and breaks exact ties at random

    # vLLM's decoder must read our bytes as we do.
    cache[0] = torch.cat([ours["key.packed"], ours["value.packed"]], -1)
    decoded = torch.empty(2, 1, heads, tokens, dim, dtype=torch.float16).cuda()
    vllm("vllm.v1.attention.ops.triton_turboquant_decode")._tq_full_dequant_kv[tokens, heads](
        cache,
        torch.zeros(1, 1, dtype=torch.int32).cuda(),
        centroids,
        *decoded,
        *(2 * decoded[0].stride()[:3]),
        *cache.stride()[:3],
        1,
        HEAD_DIM=dim,
        BLOCK_SIZE=tokens,
        NUM_KV_HEADS=heads,
        MSE_BYTES=dim * config.key_mse_bits // 8,
        KPS=config.key_packed_size,
        VQB=config.value_quant_bits,
        VAL_DATA_BYTES=dim * config.value_quant_bits // 8,
        MSE_BITS=config.key_mse_bits,
        KEY_FP8=int(config.key_fp8),
        BLOCK_D=dim,
        NORM_CORRECTION=int(config.norm_correction),
    )
    their_keys, their_values = decoded[:, 0].float().transpose(1, 2)
    their_keys = their_keys if config.key_fp8 else their_keys @ hadamard
    for side, theirs in (("key", their_keys), ("value", their_values)):
        assert (ours[f"{side}.decoded"] - theirs.cpu()).norm() / theirs.norm().cpu() < 5e-4


@pytest.mark.parametrize("dtype", DTYPES)
def test_export_is_read_by_vllms_parser(vllm, cli, sample_capture, tmp_path, dtype):
    file = tmp_path / "serve.yaml"
    choice = ["--preset", dtype, "--ignore", "0-1,7,-2--1"]
    cli("export", sample_capture, *choice, "--to", "vllm", "-o", file)
    flags = vllm("vllm.utils.argparse_utils").FlexibleArgumentParser().load_config_file(str(file))
    parser = argparse.ArgumentParser()
    parser.add_argument("--kv-cache-dtype", choices=vllm(f"{TURBOQUANT}.config").TQ_PRESETS)
    parser.add_argument("--kv-cache-dtype-skip-layers", nargs="+")
    parsed = parser.parse_args(flags)
    assert parsed.kv_cache_dtype == dtype
    assert parsed.kv_cache_dtype_skip_layers == ["0", "1", "7", "28", "29"]

    text_config = types.SimpleNamespace(num_hidden_layers=30)
    model = types.SimpleNamespace(is_hybrid=False, hf_text_config=text_config)
    implicit = vllm(f"{TURBOQUANT}.config").TurboQuantConfig.get_boundary_skip_layers(model)
    layers = cli.json("resolve", sample_capture, "--preset", dtype)["layers"]
    assert [str(layer["index"]) for layer in layers if not layer["quantized"]] == implicit


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("dim", [64, 80, 128, 256])
@pytest.mark.parametrize("code", ["int8", "fp8", "int4"])
def test_per_token_head_bytes_are_vllms(vllm, probe, tmp_path, code, dim, device):
    tokens, heads = 1024, 2
    torch.manual_seed(0)
    keys = (3 * torch.randn(tokens, heads, dim)).bfloat16().float()
    cached = keys.transpose(0, 1).contiguous()
    save_file({"layers.0.key": cached, "layers.0.value": cached.clone()}, tmp_path / "in")
    probe("encode", tmp_path / "in", f"{code}_per_token_head", device, tmp_path / "out")
    our_codes, our_scales = (
        load_file(tmp_path / "out")["key.packed"].transpose(0, 1).tensor_split([-4], -1)
    )

    # Its float32 butterflies, as its faster rotations round their result to 16 bits.
    vllm(f"{OPS}.int4_per_token_head")._TRITON_HADAMARD_MAX_D = 0
    stored = {"int8": torch.int8, "fp8": torch.float8_e4m3fn, "int4": torch.uint8}[code]
    caches = torch.zeros(2, 1, *our_codes.shape, dtype=torch.uint8).view(stored).cuda()
    scales = torch.zeros(2, 1, tokens, heads).cuda()
    vllm(
        f"{OPS}.triton_reshape_and_cache_flash"
    ).triton_reshape_and_cache_flash_per_token_head_quant(
        keys.cuda(), keys.cuda(), *caches, *scales, torch.arange(tokens).cuda(), code
    )
    share = (our_codes != caches[0, 0].view(torch.uint8).cpu()).float().mean()
    print(f"bytes that differ: {share:.1e}")
    assert share < 2e-3  # Triton's division is approximate, and breaks exact ties at random
    our_scales = our_scales.contiguous().view(torch.float32)[..., 0]
    torch.testing.assert_close(our_scales, scales[0, 0].cpu(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dim", [64, 80, 192])
def test_int4_rotation_is_vllms(vllm, probe, tmp_path, dim):
    # Rotated by vLLM, these become whole numbers from 0 to 15, which four bits hold exactly.
    levels = torch.randint(16, (1, 20, dim), generator=torch.Generator().manual_seed(0)).float()
    levels[..., :2] = torch.tensor([0, 15])
    keys = vllm(f"{OPS}.int4_per_token_head").single_rht(levels, inverse=True) / (dim & -dim)
    save_file({"layers.0.key": keys, "layers.0.value": keys.clone()}, tmp_path / "in")
    probe("encode", tmp_path / "in", "int4_per_token_head", "cpu", tmp_path / "out")
    ours = load_file(tmp_path / "out")
    assert torch.equal(
        ours["key.packed"][..., :-4].float(), levels[..., ::2] + 16 * levels[..., 1::2]
    )
    assert torch.equal(ours["key.decoded"], keys)
