"""Holds the recurrent mixers, alone, to transformers' modules."""

import copy
import itertools
import json
import random

import pytest
import torch
from conftest import Program
from safetensors.torch import save_file
from transformers import NemotronHConfig, Qwen3_5TextConfig, Qwen3NextConfig
from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHMamba2Mixer
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

PROBE = Program("kvlens-mixer-probe")
FAMILIES = ["qwen3_next", "qwen3_5", "nemotron_h"]
HIDDEN = 40
# Key heads, value heads, key dim, value dim, taps. The fused CUDA kernels take the usual ones.
AWKWARD = [
    (1, 1, 1, 3, 1),
    (2, 6, 7, 5, 3),
    (3, 3, 33, 70, 2),
    (1, 2, 130, 9, 5),
    (1, 2, 260, 4, 4),
]
USUAL = [(2, 8, 128, 128, 4), (1, 8, 128, 80, 4), (8, 24, 128, 16, 4), (1, 2, 256, 16, 4)]
# Lengths on both sides of the kernels' chunks and runs, and shorter than the convolution.
CALLS = [[1, 1, 2, 7, 8, 33, 1, 64, 15, 17], [131]]


def random_mixer(family, sizes, seed=0):
    """Its heads range from remembering everything to forgetting everything at each token."""
    key_heads, value_heads, key_dim, value_dim, taps = sizes
    torch.manual_seed(seed)
    if family == "nemotron_h":
        config = NemotronHConfig(
            hidden_size=HIDDEN,
            n_groups=key_heads,
            mamba_num_heads=value_heads,
            ssm_state_size=key_dim,
            mamba_head_dim=value_dim,
            conv_kernel=taps,
            use_bias=taps % 2 == 1,
            use_conv_bias=taps != 3,
            chunk_size=16,
            time_step_min=0.0,  # transformers 5.17 clamps the steps to this; engines do not
        )
        mixer = NemotronHMamba2Mixer(config, 0)
    else:
        is_next = family == "qwen3_next"
        config = (Qwen3NextConfig if is_next else Qwen3_5TextConfig)(
            hidden_size=HIDDEN,
            linear_num_key_heads=key_heads,
            linear_num_value_heads=value_heads,
            linear_key_head_dim=key_dim,
            linear_value_head_dim=value_dim,
            linear_conv_kernel_dim=taps,
        )
        mixer = (Qwen3NextGatedDeltaNet if is_next else Qwen3_5GatedDeltaNet)(config, 0)
    mixer.eval().requires_grad_(False)
    for weight in mixer.parameters():
        weight.normal_(std=weight.shape[-1] ** -0.5 if weight.dim() > 1 else 1)
    mixer.A_log.copy_(torch.linspace(-7, 4, value_heads)[torch.randperm(value_heads)])
    return config.to_dict(), mixer


class Cases:
    """Gathers cases, so that one process runs them all."""

    def __init__(self, root):
        self.root = root
        self.shapes = {}

    def add(self, config, weights, inputs, calls, dtype="float32"):
        folder = self.root / str(len(self.shapes))
        folder.mkdir()
        tensors = {f"mixer.{name}": each.contiguous() for name, each in weights.items()}
        save_file(tensors | {"inputs": inputs}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        case = {"dtype": dtype, "batch": len(inputs), "calls": calls}
        (folder / "case.json").write_text(json.dumps(case))
        self.shapes[folder] = inputs.shape

    def outputs(self, device):
        PROBE("check", device, *self.shapes)
        return [
            torch.frombuffer(
                bytearray((folder / "outputs").read_bytes()), dtype=torch.float32
            ).view(shape)
            for folder, shape in self.shapes.items()
        ]

    def refusal(self):
        result = PROBE.attempt("check", "cpu", *self.shapes)
        assert result.returncode == 1
        return result.stderr


@pytest.fixture
def cases(tmp_path):
    return Cases(tmp_path)


def worst_error(ours, theirs):
    """Of any token, beside the typical token's length."""
    return ((ours - theirs).norm(dim=-1).max() / theirs.norm(dim=-1).square().mean().sqrt()).item()


def assert_all_close(cases, device, expected):
    errors = [worst_error(*pair) for pair in zip(cases.outputs(device), expected, strict=True)]
    assert all(error < 1e-4 for error in errors), errors


@pytest.mark.parametrize("family", FAMILIES)
def test_float32_equals_transformers_however_the_text_is_cut(family, device, cases):
    expected = []
    for sizes, calls in itertools.product(AWKWARD + USUAL[:1], CALLS):
        config, mixer = random_mixer(family, sizes)
        inputs = torch.randn(3 if len(calls) > 1 else 1, sum(calls), HIDDEN)
        cases.add(config, mixer.state_dict(), inputs, calls)
        expected.append(mixer(inputs))
    assert_all_close(cases, device, expected)


def test_random_sizes_and_cuts(device, cases):
    draw = random.Random(7).randint
    expected = []
    for seed in range(24):
        key_heads = draw(1, 3)
        sizes = (key_heads, key_heads * draw(1, 4), draw(2, 70), draw(2, 70), draw(1, 6))
        config, mixer = random_mixer(FAMILIES[seed % 3], sizes, seed)
        calls = [draw(1, 30) for _ in range(draw(1, 4))]
        inputs = torch.randn(draw(1, 4), sum(calls), HIDDEN)
        cases.add(config, mixer.state_dict(), inputs, calls)
        expected.append(mixer(inputs))
    assert_all_close(cases, device, expected)


def assert_as_exact_as_transformers(ours, mixer, inputs, dtype):
    """In 16 bits, against the same weights in float32."""
    exact = mixer(inputs)
    theirs = copy.deepcopy(mixer).to(dtype)(inputs.to(dtype)).float()
    assert (ours - exact).norm() < 1.25 * (theirs - exact).norm()
    assert worst_error(ours, exact) < 2 * worst_error(theirs, exact)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bits_are_as_exact_as_in_transformers(dtype, device, cases):
    narrow = getattr(torch, dtype)
    runs = []
    for family, sizes in itertools.product(FAMILIES, [AWKWARD[1], *USUAL]):
        config, mixer = random_mixer(family, sizes)
        mixer.to(narrow).float()
        inputs = torch.randn(2, sum(CALLS[0]), HIDDEN).to(narrow).float()
        cases.add(config, mixer.state_dict(), inputs, CALLS[0], dtype)
        runs.append((mixer, inputs))
    for ours, (mixer, inputs) in zip(cases.outputs(device), runs, strict=True):
        assert_as_exact_as_transformers(ours, mixer, inputs, narrow)


@pytest.mark.parametrize("family", ["qwen3_5", "nemotron_h"])
def test_a_repeated_token_with_no_decay(family, device, cases):
    """All keys are the same, which is the worst case for a chunk's triangular system."""
    config, mixer = random_mixer(family, (1, 8, 128, 32, 4))
    mixer.A_log.fill_(-20)
    mixer.bfloat16().float()
    inputs = torch.randn(1, 1, HIDDEN).bfloat16().float().repeat(1, 600, 1)
    for dtype in ("float32", "bfloat16"):
        cases.add(config, mixer.state_dict(), inputs, [600], dtype)
    wide, narrow = cases.outputs(device)
    assert worst_error(wide, mixer(inputs)) < 1e-4
    assert worst_error(narrow, wide) < 0.03


@pytest.mark.parametrize("family", ["qwen3_5", "nemotron_h"])
def test_overwhelming_decays_forget_everything(family, device, cases):
    config, mixer = random_mixer(family, (1, 8, 128, 32, 4))
    mixer.bfloat16().float()
    inputs = torch.randn(1, 70, HIDDEN).bfloat16().float()
    for dtype in ("float32", "bfloat16"):
        weights = mixer.state_dict() | {"A_log": torch.full((8,), 80.0)}
        cases.add(config, weights, inputs, [70], dtype)
    # With no memory, a token's output is that of the last of the convolution's four alone.
    mixer.A_log.fill_(15)
    windows = torch.nn.functional.pad(inputs[0], (0, 0, 3, 0)).unfold(0, 4, 1).mT
    expected = mixer(windows)[None, :, -1]
    wide, narrow = cases.outputs(device)
    assert worst_error(wide, expected) < 1e-4
    assert (narrow - expected).norm() < 0.03 * expected.norm()


def test_the_layouts_that_llama_cpp_converts_to(device, cases):
    key_heads, value_heads, dim = 2, 6, 128
    sizes = (key_heads, value_heads, dim, dim, 4)
    inputs = torch.randn(2, 50, HIDDEN)

    def tiled(tensor, axis=0, skip=0):
        rows = tensor.movedim(axis, 0)
        values = rows[skip:].unflatten(0, (key_heads, value_heads // key_heads, -1))
        return torch.cat([rows[:skip], values.transpose(0, 1).flatten(0, 2)]).movedim(0, axis)

    config, qwen3_5 = random_mixer("qwen3_5", sizes)
    weights = qwen3_5.state_dict()
    for name in ("in_proj_z.weight", "in_proj_a.weight", "in_proj_b.weight", "A_log", "dt_bias"):
        weights[name] = tiled(weights[name])
    for name in ("in_proj_qkv.weight", "conv1d.weight"):
        weights[name] = tiled(weights[name], skip=2 * key_heads * dim)
    weights["out_proj.weight"] = tiled(weights["out_proj.weight"], axis=1)
    weights["A"] = -weights.pop("A_log").exp()
    for dtype in ("float32", "float16"):
        cases.add(config | {"linear_value_heads_tiled": True}, weights, inputs, [49, 1], dtype)

    config, qwen3_next = random_mixer("qwen3_next", sizes)
    weights = qwen3_next.state_dict()
    by_head = weights.pop("in_proj_qkvz.weight").unflatten(0, (key_heads, -1))
    *qkv, z = (part.flatten(0, 1) for part in by_head.split([dim, dim, 3 * dim, 3 * dim], 1))
    weights |= {"in_proj_qkv.weight": torch.cat(qkv), "in_proj_z.weight": z}
    cases.add(config, weights, inputs, [49, 1])

    wide, narrow, split = cases.outputs(device)
    assert worst_error(wide, qwen3_5(inputs)) < 1e-4
    assert worst_error(narrow, wide) < 0.03
    assert worst_error(split, qwen3_next(inputs)) < 1e-4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"linear_num_value_heads": 5}, "5 heads cannot be divided among 2 groups"),
        ({"linear_conv_kernel_dim": 2}, "conv1d.weight"),
    ],
)
def test_what_cannot_run_is_refused_by_name(change, cause, cases):
    config, mixer = random_mixer("qwen3_5", AWKWARD[1])
    cases.add(config | change, mixer.state_dict(), torch.randn(1, 2, HIDDEN), [2])
    assert cause in cases.refusal()
