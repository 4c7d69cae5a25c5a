"""Each engine's codec against that engine's own package, on a real layer's keys and values.

GGML_LIBRARY names llama.cpp's libggml-base.so; KIVI_SOURCE and KVTUNER_SOURCE name checkouts.
"""

import ctypes
import json
import os
import runpy
from pathlib import Path

import gguf
import numpy as np
import pytest
import scipy
import torch
import transformers
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationStatus,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle.forward import fake_quantize, forward_quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from optimum import quanto
from safetensors.torch import load_file, save_file

GGML_TYPES = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"]


@pytest.fixture(scope="module")
def real(sample_capture):
    """Two layers' heads side by side, for head size 128; one part to fit on and one to judge."""
    tensors = load_file(sample_capture)
    keys = torch.cat([tensors["layers.3.key"], tensors["layers.11.value"]], -1)
    return keys[:, :128].contiguous(), keys[:, 128:].contiguous()


@pytest.fixture
def run(cli, probe, tmp_path, device):
    """Puts a tensor through a preset as both keys and values."""

    def save(name, tensor):
        save_file({"layers.0.key": tensor, "layers.0.value": tensor.clone()}, tmp_path / name)
        return tmp_path / name

    def run(preset, tensor, fitted_on=None, *options):
        if fitted_on is not None:
            capture = save("fitted.safetensors", fitted_on)
            cli("calibrate", capture, "--preset", preset, "-o", tmp_path / "p.yaml", *options)
            preset = tmp_path / "p.yaml"
        probe("encode", save("in", tensor), preset, device, tmp_path / "out")
        return load_file(tmp_path / "out")

    return run


def share_that_differs(ours, theirs):
    return (torch.as_tensor(ours) != torch.as_tensor(theirs)).float().mean().item()


@pytest.mark.parametrize("name", [*GGML_TYPES, "mxfp4"])
def test_ggml_bytes_are_ggufs(run, real, name):
    values = real[1].clone()
    values[0, 0], values[0, 1] = 0, -3
    ours = run("mxfp4_ggml" if name == "mxfp4" else f"{name}_unrotated", values)
    kind = gguf.GGMLQuantizationType[name.upper()]
    theirs = gguf.quantize(values.float().numpy(), kind)
    assert np.array_equal(ours["key.packed"], theirs)
    assert np.array_equal(ours["key.decoded"], gguf.dequantize(theirs, kind))


@pytest.mark.parametrize("dim", [96, 128, 192, 256])
@pytest.mark.parametrize("name", [*GGML_TYPES, "iq4_nl"])
def test_llama_cpp_rotates_keys_whole_and_values_in_blocks_of_64(run, name, dim):
    values = torch.randn(2, 50, dim, generator=torch.Generator().manual_seed(0))
    ours = run(name, values)
    for side, block in (("key", dim & -dim), ("value", 64)):
        block = block if dim % 64 == 0 else 1
        hadamard = torch.tensor(scipy.linalg.hadamard(block) / block**0.5).float()
        rotation = torch.block_diag(*[hadamard] * (dim // block))
        unrotated = run(f"{name}_unrotated", values @ rotation)["key.packed"]
        assert share_that_differs(ours[f"{side}.packed"], unrotated) < 1e-3
        levels = gguf.dequantize(
            ours[f"{side}.packed"].numpy(), gguf.GGMLQuantizationType[name.upper()]
        )
        torch.testing.assert_close(ours[f"{side}.decoded"], torch.tensor(levels) @ rotation)


@pytest.mark.skipif("GGML_LIBRARY" not in os.environ, reason="GGML_LIBRARY is not set")
@pytest.mark.parametrize("name", [*GGML_TYPES, "iq4_nl"])
def test_ggml_bytes_are_those_of_its_library(run, real, name):
    values = real[1].float()
    ours = run(f"{name}_unrotated", values)["key.packed"]
    theirs = torch.empty_like(ours)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (values, theirs))
    library = ctypes.CDLL(os.environ["GGML_LIBRARY"])
    library[f"quantize_row_{name}_ref"](*pointers, ctypes.c_int64(values.numel()))
    print(f"bytes that differ: {share_that_differs(ours, theirs):.1e}")
    assert share_that_differs(ours, theirs) < (1e-4 if name == "iq4_nl" else 1e-9)


def static_reference(fitted_on, values, name, shrink=1.0):
    """compressed-tensors' arithmetic; its own observers have no scale for each channel of K."""
    code, per, *zero_point = name.split("_")
    kind = "int" if code.startswith("int") else "float"
    args = QuantizationArgs(num_bits=int(code[-1]), type=kind, symmetric=not zero_point)
    over = {"tensor": (0, 1, 2), "head": (1, 2), "channel": (1,)}[per]
    low, high = (shrink * end(fitted_on, over, keepdim=True) for end in (torch.amin, torch.amax))
    scale, zero = calculate_qparams(low, high, args)
    if kind == "float":  # vLLM serves these, and computes in float32
        values, scale = values.float(), scale.float()
    return fake_quantize(values, scale, zero, args).float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("zero_point", ["", "_zp"])
@pytest.mark.parametrize("per", ["tensor", "head", "channel"])
@pytest.mark.parametrize("code", ["int8", "int4", "fp8"])
def test_static_scales_are_compressed_tensors(run, real, code, per, zero_point, dtype):
    fitted_on, values = (part.to(dtype) for part in real)
    name = f"{code}_{per}{zero_point}"
    ours = run(name, values, fitted_on)["key.decoded"]
    assert torch.equal(ours, static_reference(fitted_on, values, name))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("strategy", [{"strategy": "token"}, {"group_size": 32}])
@pytest.mark.parametrize(("kind", "bits"), [("int", 8), ("int", 4), ("float", 8)])
def test_dynamic_scales_are_compressed_tensors(run, real, tmp_path, kind, bits, strategy, dtype):
    scheme = {"type": kind, "num_bits": bits, "dynamic": True} | strategy
    (tmp_path / "recipe.yaml").write_text(json.dumps({"kv_cache_scheme": scheme}))
    values = real[1].to(dtype)[None].clone()
    values[0, 0, 0] = 0
    module = torch.nn.Module()
    module.quantization_status = QuantizationStatus.FROZEN
    theirs = forward_quantize(module, values, "k", QuantizationArgs(**scheme))
    assert torch.equal(run(tmp_path / "recipe.yaml", values[0])["key.decoded"], theirs[0].float())


def test_mse_observer_picks_the_range_of_least_error(run, real):
    fitted_on, values = (part.float() for part in real)
    shrinks = [1 - step / 100 for step in range(20)]
    trials = [static_reference(fitted_on, fitted_on, "int4_tensor", shrink) for shrink in shrinks]
    best = shrinks[np.argmin([(trial - fitted_on).abs().pow(2.4).sum() for trial in trials])]
    ours = run("int4_tensor", values, fitted_on, "--observer", "mse")["key.decoded"]
    assert best < 1
    assert torch.equal(ours, static_reference(fitted_on, values, "int4_tensor", best))


def test_percentile_observer_is_numpys(run, real):
    fitted_on, values = (part.float() for part in real)
    ours = run("fp8_head", values, fitted_on, "--percentile", 99.5)["key.decoded"]
    expected = np.percentile(fitted_on.abs().flatten(1), 99.5, axis=1)
    assert ours.abs().amax((1, 2)).tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["nvfp4", "mxfp4"])
def test_fp4_is_compressed_tensors(run, real, name):
    fitted_on, values = (part.float() for part in real)
    ours = run(name, values, fitted_on if name == "nvfp4" else None)["key.decoded"]
    args = preset_name_to_scheme(name.upper(), ["Linear"]).input_activations
    outer = generate_gparam(fitted_on.min(), fitted_on.max()) if name == "nvfp4" else None
    rows = values.flatten(0, 1)
    low, high = rows.unflatten(-1, (-1, args.group_size)).aminmax(dim=-1)
    scale, zero = calculate_qparams(low, high, args, outer)
    theirs = fake_quantize(rows, scale, zero, args, global_scale=outer)
    torch.testing.assert_close(ours.flatten(0, 1), theirs, rtol=1e-6, atol=0)


def test_e5m2_is_pytorchs_cast_for_every_bfloat16_number(run):
    numbers = torch.arange(-32768, 32768, dtype=torch.int16).view(torch.bfloat16)
    values = numbers.nan_to_num(0, 0, 0).reshape(1, -1, 128)
    ours = run("fp8_e5m2", values)
    expected = values.clamp(-57344, 57344).to(torch.float8_e5m2)
    assert torch.equal(ours["key.packed"], expected.view(torch.uint8))
    assert torch.equal(ours["key.decoded"], expected.float())


def quanto_round_trip(values, bits, axis, group):
    kind = {2: quanto.qint2, 4: quanto.qint4}[bits]
    scale, shift = quanto.MaxOptimizer()(values, kind, axis, group)
    codes = torch.ops.quanto.quantize_affine(values, bits, axis, group, scale, shift)
    # Unpacking its tensors would compile an extension, so the last step is written out.
    return quanto.tensor.grouped.ungroup(scale * codes - shift, axis, values.shape).float()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("bits", [2, 4])
def test_groups_are_quantos(run, real, bits, dtype):
    values = real[1].to(dtype)
    assert torch.equal(
        run(f"quanto{bits}", values)["key.decoded"], quanto_round_trip(values, bits, 0, 64)
    )
    kivi = run(f"kivi{bits}", values)
    assert torch.equal(kivi["key.decoded"], quanto_round_trip(values, bits, -1, 32))
    assert torch.equal(kivi["value.decoded"], quanto_round_trip(values, bits, 0, 32))


def test_quanto_preset_waits_as_transformers_cache_does(cli, sample_capture):
    class Recording(transformers.cache_utils.QuantizedLayer):
        def _quantize(self, tensor, axis):
            return tensor

        def _dequantize(self, q_tensor):
            return q_tensor

    layer = Recording()
    layer.update(*torch.zeros(2, 1, 3, 128, 64))
    for length in range(129, 400):
        layer.update(*torch.zeros(2, 1, 3, 1, 64))
        if length not in (129, 255, 256, 257, 399):
            continue
        quantized = layer._quantized_keys.shape[-2]
        ours = cli.json("resolve", sample_capture, "--preset", "quanto4", "--context", length)
        assert ours["cache_bytes"] == 30 * 2 * 3 * (36 * quantized + 128 * (length - quantized))


@pytest.mark.skipif("KIVI_SOURCE" not in os.environ, reason="KIVI_SOURCE is not set")
@pytest.mark.parametrize("bits", [2, 4])
def test_kivi_is_its_authors(run, real, bits):
    kivi = runpy.run_path(str(Path(os.environ["KIVI_SOURCE"], "quant", "new_pack.py")))
    values = real[1].half()
    ours = run(f"kivi{bits}", values)
    for side in ("key", "value"):
        packed = kivi[f"quant_and_pack_{side[0]}cache"](values[None].clone(), 32, bits)
        theirs = kivi[f"unpack_and_dequant_{side[0]}cache"](*packed, 32, bits)
        assert torch.equal(ours[f"{side}.decoded"], theirs[0].float())


@pytest.mark.skipif("KVTUNER_SOURCE" not in os.environ, reason="KVTUNER_SOURCE is not set")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("mode", "group", "key_axis"), [("pertoken", -1, 0), ("kivi", 32, 1)])
def test_kvtuner_is_its_authors(run, real, tmp_path, mode, group, key_axis, bits, dtype):
    package = Path(os.environ["KVTUNER_SOURCE"], "flexible_quant", "flexible_quant")
    quantizer = runpy.run_path(str(package / "vanilla_quantizer.py"))["VanillaQuantizer"]
    widths = tmp_path / f"{mode}.yaml"
    widths.write_text(f"0: {{nbits_key: {bits}, nbits_value: {bits}}}")
    values = real[1].to(dtype)
    ours = run(widths, values)
    for side, axis in (("key", key_axis), ("value", 0)):
        theirs = quantizer(bits, True, dtype).quantize(values, group, axis).dequantize()
        assert torch.equal(ours[f"{side}.decoded"], theirs.float())


@pytest.mark.parametrize("dim", [8, 128])
@pytest.mark.parametrize("bits", [1, 2, 4])
def test_each_beta_centroid_is_the_mean_of_its_cell(run, tmp_path, bits, dim):
    values = torch.randn(1, 4000, dim, generator=torch.Generator().manual_seed(0))
    preset = tmp_path / "unrotated.yaml"
    preset.write_text(f"kvlens: 1\nkey: &c {{code: beta, bits: {bits}}}\nvalue: *c")
    levels = (
        run(preset, values / values.norm(dim=-1, keepdim=True))["key.decoded"].unique().double()
    )
    assert len(levels) == 2**bits
    edges = [-1, *((levels[1:] + levels[:-1]) / 2).tolist(), 1]
    coordinate = scipy.stats.beta((dim - 1) / 2, (dim - 1) / 2, loc=-1, scale=2)
    means = [
        coordinate.expect(lb=low, ub=high, conditional=True)
        for low, high in zip(edges, edges[1:], strict=False)
    ]
    assert levels.tolist() == pytest.approx(means, rel=1e-5)
