"""Quantized weights, bit for bit. test_weight_tools.py has the tools that CI does not install."""

import shutil

import gguf
import numpy as np
import pytest
import torch
from compressed_tensors.compressors import ModelCompressor, compress_module, decompress_module
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from exact_model import IDS, relative_error, run_transformers
from packed_weights import GgmlMatrices, Matrices, assert_expanded, refusal
from safetensors.torch import load_file, save_file
from tiny_models import edit_config, random_model, save_byte_tokenizer

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def bit_fields(blocks, bits):
    """Of blocks that are a float16 scale, then codes from the lowest bits up."""
    codes = blocks[:, 2:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    scales = blocks[:, :2].copy().view(np.float16).astype(np.float32)
    return scales, codes.reshape(len(blocks), -1).astype(np.float32)


def q1_0(blocks):
    scales, codes = bit_fields(blocks, 1)
    return np.where(codes > 0, scales, -scales)


def q2_0(blocks):
    scales, codes = bit_fields(blocks, 2)
    return scales * (codes - 1)


def ggml_types():
    """Name: (bytes of a block, its decoder). The last three are newer than the package's code."""
    for kind in [gguf.GGMLQuantizationType.F16, *gguf.quants._type_traits]:
        size = gguf.GGML_QUANT_SIZES[kind][1]
        yield kind.name, (size, lambda blocks, kind=kind: gguf.dequantize(blocks, kind))
    yield "Q1_0", (18, q1_0)
    yield "Q2_0", (18, q2_0)
    yield "F8_E4M3", (1, lambda blocks: torch.from_numpy(blocks).view(FP8).float().numpy())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_ggml_types_on_random_bytes(tmp_path, device, dtype):
    random = np.random.default_rng(0)
    case = GgmlMatrices({"quant_method": "gguf"}, {}, {})
    # Enough to reach every entry of each grid.
    rows, columns = (133, 1024) if dtype == torch.float32 else (9, 256)
    for name, (size, decode) in ggml_types():
        count = rows * columns // decode(np.zeros((1, size), np.uint8)).size
        blocks = random.integers(0, 256, (8 * count, size), dtype=np.uint8)
        values = torch.from_numpy(decode(blocks))
        # A product may take numbers below the normal ones for 0.
        is_usable = values.to(dtype).isfinite() & ((values == 0) | (values.abs() > 2e-38))
        kept = is_usable.all(1).nonzero()[:count, 0]
        case.tensors[name] = name, blocks[kept.numpy()]
        case.expected[name] = values[kept].view(rows, columns)
    assert len(case.tensors) >= 28
    assert_expanded({"ggml": case}, tmp_path, device, dtype, signed_zeros=True)


def scheme(weights, targets=("Linear",)):
    if isinstance(weights, str):
        return preset_name_to_scheme(weights, list(targets))
    return QuantizationScheme(targets=list(targets), weights=QuantizationArgs(**weights))


@torch.no_grad()
def calibrate(module):
    """What llm-compressor's min-max observer does."""
    args, weight = module.quantization_scheme.weights, module.weight
    rows, columns = args.block_structure or (1, args.group_size or -1)
    rows = len(weight) if args.strategy == "tensor" else rows
    columns = columns if columns > 0 else weight.shape[1]

    def greatest(values):
        return torch.max_pool2d(values[None].float(), (rows, columns), ceil_mode=True)[0]

    overall = None
    if args.strategy == "tensor_group":
        overall = module.weight_global_scale.copy_(generate_gparam(weight.min(), weight.max()))
    scale, zero = calculate_qparams(-greatest(-weight), greatest(weight), args, overall)
    module.weight_scale.copy_(scale.view_as(module.weight_scale))
    if hasattr(module, "weight_zero_point"):
        module.weight_zero_point.copy_(zero.view_as(module.weight_zero_point))
    for name in ("input_scale", "input_global_scale"):
        if hasattr(module, name):
            getattr(module, name).fill_(1)


def compressed(weights, dtype, outputs=44, inputs=256, form=None):
    model = torch.nn.ModuleDict({"m": torch.nn.Linear(inputs, outputs, False, dtype=dtype)})
    model.m.weight.data *= torch.rand(outputs, 1) * torch.rand(inputs) + 0.1
    config = QuantizationConfig(config_groups={"group_0": scheme(weights)})
    apply_quantization_config(model, config, show_progress=False)
    calibrate(model.m)
    compress_module(model.m, form)
    tensors = {name: tensor.clone() for name, tensor in model.m.state_dict().items()}
    decompress_module(model.m, form)
    return Matrices.one(config.model_dump(mode="json"), tensors, model.m.weight)


def grouped(bits, size=32, **more):
    return {"num_bits": bits, "strategy": "group", "group_size": size} | more


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_compressed_tensors(tmp_path, device, dtype):
    presets = ["FP8", "FP8_DYNAMIC", "W8A8", "W8A16", "W4A16", "W4A16_ASYM", "W4A8", "W4AFP8"]
    if dtype == torch.bfloat16:  # to which the tool rounds these
        presets += ["NVFP4", "NVFP4A16", "MXFP4", "MXFP8"]
    cases = {name: compressed(name, dtype) for name in presets}
    cases |= {f"u{n}": compressed(grouped(n, symmetric=False), dtype, 44, 96) for n in range(1, 9)}
    lopsided = {"strategy": "channel", "symmetric": False}
    cases |= {
        "blocks": compressed("FP8_BLOCK", dtype, 200, 300),
        "groups-of-12": compressed(grouped(4, 12), dtype, 5, 36),
        "ragged-int4": compressed(lopsided | {"num_bits": 4}, dtype, 11, 37),
        "ragged-int8": compressed(lopsided, dtype, 11, 37, "int-quantized"),
        "int4-tensor": compressed({"num_bits": 4, "symmetric": False}, dtype),
    }
    assert_expanded(cases, tmp_path, device, dtype)


def words(codes, bits):
    """Rows of unsigned codes as int32, from the lowest bits up."""
    return pack_to_int32((codes - (1 << bits - 1)).to(torch.int8), bits)


def random_integers(bits, group, outputs=64, inputs=160, shuffled=False):
    """Codes, zero points, scales, the inputs' groups, and the weights that they stand for."""
    groups = torch.arange(inputs, dtype=torch.int32) // (group if group > 0 else inputs)
    groups = groups[torch.randperm(inputs)] if shuffled else groups
    codes = torch.randint(1 << bits, (outputs, inputs))
    zeros = torch.randint(1 << bits, (outputs, int(groups.max()) + 1))
    scales = torch.randn(zeros.shape).half()
    return codes, zeros, scales, groups, (codes - zeros[:, groups]) * scales[:, groups].float()


def gptq(bits, group, version, shuffled=False):
    codes, zeros, scales, groups, weights = random_integers(bits, group, shuffled=shuffled)
    stored = words(zeros.T, bits)
    if version == "gptq":
        ones = (2**32 - 1) // (2**bits - 1)
        stored = words((zeros.T - 1) % 8, 3) if bits == 3 else stored - ones
    tensors = {"qweight": words(codes, bits).T, "qzeros": stored, "scales": scales.T}
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": shuffled}
    return Matrices.one(
        settings | {"checkpoint_format": version}, tensors | {"g_idx": groups}, weights
    )


def awq(group):
    codes, zeros, scales, _, weights = random_integers(4, group, outputs=136)
    order = torch.arange(136).view(-1, 4, 2).transpose(1, 2).flatten()
    tensors = {"qweight": words(codes[order].T, 4), "qzeros": words(zeros[order].T, 4)}
    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}
    return Matrices.one(settings, tensors | {"scales": scales.T}, weights)


def test_gptq_and_awq(tmp_path, device):
    cases = {
        f"{version}-{bits}-{group}": gptq(bits, group, version, shuffled=group == 32)
        for version in ("gptq", "gptq_v2")
        for bits in (2, 3, 4, 8)
        for group in (32, 128, -1)
    }
    cases |= {f"awq-{group}": awq(group) for group in (32, 128, -1)}
    assert_expanded(cases, tmp_path, device)


def with_activation_order():
    """As compressed-tensors saved `actorder: group`, which its later versions no longer write."""
    codes, zeros, scales, groups, weights = random_integers(4, 32, shuffled=True)
    tensors = {"weight_packed": words(codes, 4), "weight_zero_point": words(zeros.T, 4).T}
    tensors |= {"weight_scale": scales, "weight_g_idx": groups}
    group = {"weights": grouped(4, symmetric=False, actorder="group")}
    settings = {"quant_method": "compressed-tensors", "config_groups": {"g": group}}
    return Matrices.one(settings, tensors, weights)


def nvfp4(*shape):
    """ModelOpt's tensors, and the weights."""
    codes = torch.randint(16, shape, dtype=torch.uint8)
    scales, overall = (torch.rand(*shape[:-1], shape[-1] // 16) * 400).to(FP8), torch.tensor(1e-4)
    tensors = {"weight": codes[..., ::2] | codes[..., 1::2] << 4, "weight_scale": scales}
    tensors |= {"weight_scale_2": overall, "input_scale": torch.tensor(1.0)}
    return tensors, E2M1[codes.long()] * (scales.float() * overall).repeat_interleave(16, -1)


def fp8(settings, scale_name, scales, dtype=FP8):
    codes = torch.randn(24, 40).to(dtype)
    tensors = {"weight": codes, scale_name: scales}
    return Matrices.one(settings, tensors, codes.float() * scales.float().view(-1, 1))


def test_modelopt_fp8_and_older_layouts(tmp_path, device):
    modelopt = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
    plain = {"quant_method": "fp8"}
    cases = {
        "nvfp4": Matrices.one(modelopt, *nvfp4(20, 48)),
        "modelopt-fp8": fp8(
            {"quantization": {"quant_algo": "FP8"}}, "weight_scale", torch.rand(())
        ),
        "autofp8": fp8(plain, "weight_scale", torch.rand(1)),
        "e5m2": fp8(plain, "weight_scale", torch.rand(()), torch.float8_e5m2),
        "ministral": fp8(plain, "weight_scale_inv", torch.rand(()).bfloat16()),
        "fbgemm": fp8({"quant_method": "fbgemm_fp8"}, "weight_scale", torch.rand(24, 1)),
        "actorder": with_activation_order(),
    }

    codes, scales = torch.randint(-8, 8, (10, 256)), torch.rand(10, 2)
    input_scales = 2.0 ** torch.randint(-2, 3, (256,))
    pairs = (codes[::2] & 15 | (codes[1::2] & 15) << 4).to(torch.uint8)
    cases["int4"] = Matrices.one(
        {"quant_algo": "W4A8_AWQ", "group_size": 128},
        {"weight": pairs, "weight_scale": scales, "weight_scale_2": torch.tensor(3.0)}
        | {"pre_quant_scale": input_scales},
        codes * scales.repeat_interleave(128, 1) * input_scales,
    )

    # Stacks of experts with their inputs first, as Llama 4 has them.
    tensors, weights = nvfp4(3, 24, 48)
    stack = {f"up_{name}": t.mT if t.ndim == 3 else t for name, t in tensors.items()}
    stack["up"] = stack.pop("up_weight")
    cases["nvfp4-stack"] = Matrices(modelopt, stack, {"up": weights}, {"inputs_first": True})
    codes = torch.randn(3, 20, 12).to(FP8)
    for name, scales in (("up_weight_scale", torch.rand(())), ("up_scale", torch.rand(3, 1, 12))):
        expected = {"up": (codes.float() * scales).mT}
        cases[name] = Matrices(plain, {"up": codes, name: scales}, expected, {"inputs_first": True})
    assert_expanded(cases, tmp_path, device)


def changed(case, name, change):
    case.tensors[f"m.{name}"] = change(case.tensors[f"m.{name}"])
    return case


def test_damaged_tensors_are_refused_by_name(tmp_path):
    unsaved = compressed("W8A8", torch.float32)
    undeclared = awq(32)
    undeclared.settings = None
    short = {"m": ("Q4_K", np.zeros(144, np.uint8))}
    cases = {
        "m.g_idx: it names group 5": changed(gptq(4, 32, "gptq"), "g_idx", lambda t: t + 1),
        "m.scales: its shape is [3, 64]": changed(gptq(4, 32, "gptq"), "scales", lambda t: t[:3]),
        "fits no bit width": changed(gptq(4, 32, "gptq"), "qweight", lambda t: t[:10]),
        "m.qzeros: its dtype is F32": changed(awq(32), "qzeros", torch.Tensor.float),
        "m.qweight: it contains NaN": changed(awq(32), "scales", lambda t: t / 0),
        "save_compressed=True": changed(unsaved, "weight", torch.Tensor.float),
        "m.qweight: this weight is quantized": undeclared,
        "144 bytes is the wrong size": GgmlMatrices(
            {"quant_method": "gguf"}, short, {"m": torch.zeros(2, 256)}
        ),
    }
    for index, (message, case) in enumerate(cases.items()):
        assert message in refusal(case, tmp_path / str(index))


@pytest.fixture(scope="module")
def mixed_checkpoint(tmp_path_factory):
    """A model with experts whose parts have different formats, and the same with plain weights."""
    sizes = {"hidden_size": 64, "moe_intermediate_size": 32, "head_dim": 16, "vocab_size": 256}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = random_model("qwen3_moe", sizes | counts | {"num_experts": 4, "num_experts_per_tok": 2})
    plain = tmp_path_factory.mktemp("plain")
    model.save_pretrained(plain)
    save_byte_tokenizer(plain)
    folder = shutil.copytree(plain, tmp_path_factory.mktemp("mixed") / "model")

    # A linear layer for each matrix in the file, where each expert has its own.
    tensors, modules = load_file(plain / "model.safetensors"), torch.nn.Module()
    for name, weight in tensors.items():
        if weight.ndim == 2:
            module = modules
            for part in name.split(".")[:-1]:
                if not hasattr(module, part):
                    leaf = name.endswith(f"{part}.weight")
                    module.add_module(
                        part, torch.nn.Linear(1, 1, False) if leaf else type(modules)()
                    )
                module = getattr(module, part)
            module.weight.data = weight.clone()
            module.out_features, module.in_features = weight.shape
    groups = {
        "attention": scheme("FP8", ["re:.*self_attn.*"]),
        "experts": scheme(grouped(4, symmetric=False), ["re:.*experts.*"]),
        "ends": scheme(grouped(8), ["lm_head", "model.embed_tokens"]),
    }
    ignore = ["re:.*1.self_attn.o_proj", "re:.*0.mlp.experts.2.*"]
    apply_quantization_config(modules, QuantizationConfig(config_groups=groups, ignore=ignore))
    quantized = {n: m for n, m in modules.named_modules() if hasattr(m, "quantization_scheme")}
    assert len(quantized) == 7 + 21 + 2
    for module in quantized.values():
        calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(modules)
    compressor.compress_model(modules)
    compressor.update_config(folder)
    others = {name: tensor for name, tensor in tensors.items() if tensor.ndim != 2}
    save_file(others | modules.state_dict(), folder / "model.safetensors")
    compressor.decompress_model(modules)
    tensors |= {f"{name}.weight": module.weight for name, module in quantized.items()}
    save_file({name: t.clone() for name, t in tensors.items()}, plain / "model.safetensors")
    return folder, plain


def test_a_model_in_mixed_formats(mixed_checkpoint, model_probe, ids_file, tmp_path, device):
    folder, plain = mixed_checkpoint
    model_probe("check", folder, ids_file, device, tmp_path / "capture", tmp_path / "logits")
    own = torch.from_numpy(np.fromfile(tmp_path / "logits", np.float32)).view(len(IDS), -1)
    assert relative_error(own, run_transformers(plain, IDS).logits[0]) < 1e-4


def test_unquantized_activations_are_mentioned_once(mixed_checkpoint, cli, tmp_path):
    def mentions(folder, command="evaluate", flags=("--tokens", 32)):
        result = cli.attempt(command, folder, "--preset", "fp8", *flags)
        assert result.returncode == 0, result.stderr
        return (result.stdout + result.stderr).count("leaves activations unquantized")

    def drop_activations(config):
        for group in config["quantization_config"]["config_groups"].values():
            group["input_activations"] = None

    assert mentions(mixed_checkpoint[0]) == 1
    assert mentions(mixed_checkpoint[0], "needle", ("--tokens", 256, "--repeats", 1)) == 1
    assert mentions(mixed_checkpoint[0], "replies", ("--prompts", 1, "--max-tokens", 2)) == 1
    tuning = ("--bits", 12, "--tokens", 128, "-o", tmp_path / "plan.yaml")
    assert mentions(mixed_checkpoint[0], "tune", tuning) == 1
    weights_only = shutil.copytree(mixed_checkpoint[0], tmp_path / "model")
    edit_config(weights_only, drop_activations)
    assert mentions(weights_only) == 0
