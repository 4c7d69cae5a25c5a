"""Weights that llama-quantize, ModelOpt, AutoAWQ and GPTQModel wrote. tests/engines runs these."""

import copy
import json
import shutil
import struct
import subprocess

import gguf
import numpy as np
import pytest
import torch
from exact_model import IDS
from packed_weights import GgmlMatrices, Matrices, assert_expanded
from safetensors.torch import load_file
from tiny_models import random_model

GGML_TYPES = """f16 bf16 q1_0 q4_0 q4_1 q5_0 q5_1 q8_0 q2_K q3_K q4_K q5_K q6_K iq1_s iq1_m iq2_xxs
    iq2_xs iq2_s iq3_xxs iq3_s iq4_nl iq4_xs tq1_0 tq2_0 mxfp4 nvfp4"""


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_what_llama_quantize_writes(tmp_path):
    if not shutil.which("llama-quantize"):
        pytest.skip("llama.cpp is not installed")
    types = {f"blk.{layer}.attn_q.weight": kind for layer, kind in enumerate(GGML_TYPES.split())}
    writer = gguf.GGUFWriter(tmp_path / "f32.gguf", "llama")
    writer.add_block_count(len(types))
    writer.add_context_length(64)
    writer.add_embedding_length(512)
    writer.add_feed_forward_length(512)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    importance = struct.pack("<i", len(types))  # which the smallest types need
    for name in types:
        writer.add_tensor(name, (torch.randn(16, 512) * torch.rand(512)).numpy())
        importance += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, 512)
        importance += torch.rand(512).numpy().tobytes()
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    (tmp_path / "imatrix").write_bytes(importance)

    def quantize(*arguments):
        subprocess.run(["llama-quantize", *arguments], cwd=tmp_path, check=True)
        return {t.name: t for t in gguf.GGUFReader(tmp_path / arguments[-2]).tensors}

    choices = [word for pair in types.items() for word in ("--tensor-type", "=".join(pair))]
    packed = quantize("--imatrix", "imatrix", *choices, "f32.gguf", "packed.gguf", "Q8_0")
    by_ggml = quantize("--allow-requantize", "packed.gguf", "back.gguf", "F32")
    case = GgmlMatrices({"quant_method": "gguf"}, {}, {})
    for name, tensor in packed.items():
        assert tensor.tensor_type.name == types[name].upper()
        case.tensors[name] = tensor.tensor_type.name, tensor.data
        case.expected[name] = torch.tensor(by_ggml[name].data)
        if types[name] != "q1_0":  # which the package cannot decode
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            np.testing.assert_array_equal(values, by_ggml[name].data)
    assert_expanded({"ggml": case}, tmp_path, "cpu")


def rounded_layer(bits, group, groups, inputs=256, outputs=96):
    """A layer whose weights lie on a random grid, and that grid's [outputs, groups] parameters."""
    layer = torch.nn.Linear(inputs, outputs, bias=False)
    scales = (torch.rand(outputs, inputs // group) + 0.5).half().float()
    zeros = torch.randint(1 << bits, scales.shape).float()
    codes = torch.randint(1 << bits, (outputs, inputs))
    layer.weight.data = (codes - zeros[:, groups]) * scales[:, groups]
    return layer, scales, zeros


@pytest.mark.parametrize("group", [32, 128, 256])
def test_autoawq(tmp_path, group):
    gemm = pytest.importorskip("awq.modules.linear.gemm")
    layer, scales, zeros = rounded_layer(4, group, torch.arange(256) // group)
    packed = gemm.WQLinear_GEMM.from_linear(layer, 4, group, scales=scales.T, zeros=zeros.T)
    expected = gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, group).T
    assert expected.equal(layer.weight.half())
    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    case = Matrices.one(settings, packed.state_dict(), expected)
    assert_expanded({"awq": case}, tmp_path, "cpu", torch.float16)


@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptqmodel(tmp_path, bits, version):
    gptqmodel = pytest.importorskip("gptqmodel")
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    cases = {}
    for group, desc_act in ((32, True), (128, False), (-1, False)):
        groups = torch.arange(256, dtype=torch.int32) // (group % 257)
        groups = groups[torch.randperm(256)] if desc_act else groups
        layer, scales, zeros = rounded_layer(bits, group % 257, groups)
        packed = TorchLinear(bits, group, False, desc_act, 256, 96)
        packed.pack_original(layer, scales, zeros, groups)
        expected = packed.dequantize_weight().T
        assert expected.equal(layer.weight.half())
        config = gptqmodel.QuantizeConfig(
            bits=bits, group_size=group, desc_act=desc_act, sym=False, format=version
        )
        if version == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
        cases[group] = Matrices.one(config.to_dict(), packed.state_dict(), expected)
    assert_expanded(cases, tmp_path, "cpu", torch.float16)


MODELOPT_RECIPES = """FP8_DEFAULT FP8_PER_CHANNEL_PER_TOKEN FP8_2D_BLOCKWISE_WEIGHT_ONLY
    INT8_SMOOTHQUANT INT8_WEIGHT_ONLY INT4_AWQ W4A8_AWQ_BETA NVFP4_DEFAULT W4A16_NVFP4
    NVFP4_MLP_ONLY MXFP4_DEFAULT MXFP8_DEFAULT mixed"""


def modelopt_recipe(mtq, name):
    if name != "mixed":
        return getattr(mtq, f"{name}_CFG")
    # As NVIDIA's Qwen3.6: FP8 attention, and NVFP4 for the MLPs and the head.
    rules = mtq.FP8_DEFAULT_CFG["quant_cfg"].copy()
    nvfp4 = next(
        rule
        for rule in mtq.NVFP4_DEFAULT_CFG["quant_cfg"]
        if rule["quantizer_name"] == "*weight_quantizer"
    )
    for part in ("*mlp*", "*lm_head*"):
        rules.append(nvfp4 | {"quantizer_name": f"{part}weight_quantizer", "enable": True})
        rules.append({"quantizer_name": f"{part}input_quantizer", "enable": False})
    return {"quant_cfg": rules, "algorithm": "max"}


def decoded_by_modelopt(tensors, name, shape):
    """None for a type that it can only simulate."""
    from modelopt.torch.export.quant_utils import from_quantized_weight
    from modelopt.torch.quantization.qtensor import MXFP4QTensor, MXFP8QTensor, NVFP4QTensor

    codes, scale = tensors[name], tensors.get(f"{name}_scale", torch.ones(()))
    if codes.dtype == torch.int8:
        return from_quantized_weight(codes, scale, "int8_wo", torch.float32)
    if scale.dtype == torch.float8_e4m3fn:
        return NVFP4QTensor(shape, torch.float32, codes).dequantize(
            scale=scale, double_scale=tensors[f"{name}_scale_2"], block_sizes={-1: 16}
        )
    if scale.dtype == torch.uint8:
        kind = MXFP4QTensor if codes.dtype == torch.uint8 else MXFP8QTensor
        return kind(shape, torch.float32, codes).dequantize(scale=scale, block_sizes={-1: 32})
    return None


@pytest.mark.parametrize("recipe", MODELOPT_RECIPES.split())
@torch.no_grad()
def test_modelopt(model_probe, ids_file, tmp_path, recipe):
    mtq = pytest.importorskip("modelopt.torch.quantization")
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.unified_export_hf import requantize_resmooth_fused_llm_layers

    sizes = {"hidden_size": 256, "intermediate_size": 384, "vocab_size": 256}
    model = random_model("llama", sizes | {"num_hidden_layers": 1, "num_attention_heads": 2})
    model.config.architectures = ["LlamaForCausalLM"]
    mtq.quantize(model, modelopt_recipe(mtq, recipe), lambda m: m(torch.tensor([IDS])))
    requantize_resmooth_fused_llm_layers(model)  # the export's first step, which changes weights
    layers = {
        f"{name}.weight": copy.deepcopy(layer)
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear)
    }
    folder = tmp_path / "model"
    export_hf_checkpoint(model, export_dir=folder)
    tensors, expected = load_file(folder / "model.safetensors"), {}
    for name, layer in layers.items():
        weight = decoded_by_modelopt(tensors, name, layer.weight.shape)
        if weight is None:
            # W4A8 has a second stage, for the kernel's FP8 operands.
            is_staged = isinstance(layer.weight_quantizer, torch.nn.Sequential)
            quantizer = layer.weight_quantizer[0] if is_staged else layer.weight_quantizer
            weight = quantizer(layer.weight)
        expected[name] = weight * tensors.get(name.replace("weight", "pre_quant_scale"), 1)

    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    assert (settings["quant_algo"] == "MIXED_PRECISION") == (recipe == "mixed")
    older = json.loads((folder / "hf_quant_config.json").read_text())
    cases = {
        "new": Matrices(settings, tensors, expected),
        "old": Matrices(older, tensors, expected),
    }
    # Its simulation divides by the reciprocal of a scale.
    assert_expanded(cases, tmp_path, "cpu", rtol=0 if "FP4" in recipe or "MX" in recipe else 1e-6)
    model_probe("check", folder, ids_file, "cpu", tmp_path / "capture", tmp_path / "logits")
