"""An engine's rounded queries and its order of channels, against PyTorch and gguf."""

import json

import pytest
import scipy.linalg
import tokenizers
import torch
from exact_model import IDS
from quantized_attention import Reference, Scheme, Side, fp8, ggml
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from test_analysis import nmse
from test_evaluate import assert_same_kl
from tiny_models import save_byte_tokenizer, save_tiny_model


def e5m2(x):
    return x.to(torch.float8_e5m2).float()


def in_pairs(codec):
    """The codec on channels in llama.cpp's order: 0, n/2, 1, n/2 + 1, and so on."""

    def run(x):
        order = torch.arange(x.shape[-1]).view(2, -1).T.flatten()
        return codec(x[..., order])[..., order.argsort()]

    return run


def rotated(codec):
    matrix = torch.from_numpy(scipy.linalg.hadamard(64)).float() / 8
    return lambda x: codec(x @ matrix) @ matrix


def scheme(queries, keys, values):
    return Scheme(Side(keys), Side(values), queries=queries)


Q8, Q4 = ggml("Q8_0"), ggml("Q4_0")
SERVED = {
    "vllm": (["--preset", "fp8"], scheme(fp8, fp8, fp8)),
    "vllm on Ada": (["--preset", "fp8", "--gpu", "l40s"], scheme(None, fp8, fp8)),
    "sglang": (["--preset", "fp8_e5m2", "--target", "sglang"], scheme(e5m2, e5m2, e5m2)),
    "llama.cpp": (["--preset", "q8_0_unrotated"], scheme(in_pairs(Q8), in_pairs(Q8), Q8)),
    "llama.cpp, rotated": (
        ["--preset", "q4_0"],
        scheme(in_pairs(rotated(Q8)), in_pairs(rotated(Q4)), rotated(Q4)),
    ),
}


def assert_same_errors(layer, queries, keys, values, lossy, visible, attend=None):
    """`lossy` holds the same three tensors after the engine."""

    def outputs(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(
            q.double(), k.double(), v.double(), visible, enable_gqa=True
        )

    attend = attend or outputs
    assert layer["key_nmse"] == pytest.approx(nmse(keys, lossy[1]), rel=5e-3)
    assert layer["value_nmse"] == pytest.approx(nmse(values, lossy[2]), rel=5e-3)
    expected = nmse(attend(queries, keys, values), attend(*lossy))
    assert layer["output_nmse"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("case", SERVED)
def test_errors_on_a_real_capture(cli, sample_capture, case, device):
    flags, served = SERVED[case]
    tensors = load_file(sample_capture)
    # The other preset comes first, so that the device holds both orders of channels.
    report = cli.json("analyze", sample_capture, "--preset", "q5_1", *flags, "--device", device)
    for index in (0, 11, 29):
        exact = [tensors[f"layers.{index}.{part}"].float() for part in ("query", "key", "value")]
        codecs = (served.queries or (lambda x: x), served.key.codec, served.value.codec)
        lossy = [codec(tensor) for codec, tensor in zip(codecs, exact, strict=True)]
        visible = torch.arange(256) <= tensors["query_positions"][:, None]
        assert_same_errors(report["results"][1]["layers"][index], *exact, lossy, visible)


def test_only_the_rope_key_of_mla_is_reordered(cli, tmp_path, device):
    sizes = {"kv_lora_rank": 64, "qk_rope_head_dim": 64}
    folder = save_tiny_model("deepseek-v3", tmp_path / "model", changes=sizes)
    (tmp_path / "ids.json").write_text(json.dumps(IDS[:64]))
    file = tmp_path / "c.safetensors"
    cli("capture", folder, "--token-ids", tmp_path / "ids.json", "-o", file)
    tensors = load_file(file)
    with safe_open(file, "pt") as opened:
        scale = json.loads(opened.metadata()["kvlens"])["layers"][0]["scale"]
    visible = torch.arange(64) <= tensors["query_positions"][:, None]

    def attend(queries, latent, rope_key):
        scores = queries.double() @ torch.cat([latent, rope_key], -1).double().mT * scale
        return scores.masked_fill(~visible, -torch.inf).softmax(-1) @ latent.double()

    exact = [tensors[f"layers.0.{part}"].float() for part in ("query", "key", "value")]
    lossy = [exact[0], Q4(exact[1]), in_pairs(Q4)(exact[2])]
    report = cli.json("analyze", file, "--preset", "q4_0_unrotated", "--device", device)
    assert_same_errors(report["results"][0]["layers"][0], *exact, lossy, visible, attend)


@pytest.fixture
def llama(tmp_path):
    """With a head of two blocks of 32, whose channels then matter."""
    changes = {"head_dim": 64, "num_hidden_layers": 3}
    folder = save_tiny_model("llama-bytes", tmp_path / "model", changes=changes)
    save_byte_tokenizer(folder)
    (tmp_path / "ids.json").write_text(json.dumps(IDS[:200]))
    return folder


def evaluate(cli, folder, *flags):
    return cli.json("evaluate", folder, "--token-ids", folder.parent / "ids.json", *flags)[
        "results"
    ]


@pytest.mark.parametrize("case", SERVED)
def test_kl_matches_transformers(cli, llama, case, device):
    flags, served = SERVED[case]
    (result,) = evaluate(cli, llama, *flags, "--device", device)
    assert_same_kl(result, Reference(llama).kl(IDS[:200], served))


def test_rounded_queries_reach_no_other_preset_and_no_ignored_layer(cli, llama, device):
    flags = ["--ignore", "1", "--device", device]
    company = [f"--preset={name}" for name in ("fp8", "q4_0", "int8_per_token_head", "none")]
    together = evaluate(cli, llama, *company, *flags)
    for name, result in zip(company, together, strict=True):
        assert result["kl_by_position"] == evaluate(cli, llama, name, *flags)[0]["kl_by_position"]
    served = Scheme(Side(fp8), Side(fp8), layers=[0, 2], queries=fp8)
    assert_same_kl(together[0], Reference(llama).kl(IDS[:200], served))


def test_queries_are_rounded_while_tokens_leave_the_kept_window(cli, llama, device):
    preset = llama.parent / "kept.yaml"
    preset.write_text("kvlens: 1\nbase: fp8\nkeep: {last: 20}")
    (result,) = evaluate(cli, llama, "--preset", preset, "--device", device)
    served = Scheme(Side(fp8, 0, 20), Side(fp8, 0, 20), queries=fp8)
    assert_same_kl(result, Reference(llama).kl(IDS[:200], served, token_by_token=True))


def test_vllm_rounds_queries_with_the_checkpoints_scale(cli, llama, device):
    """The queries' scale is so small that it clips them, which a scale of 1 would not."""
    scales = {"q": 1e-3, "k": 0.03, "v": 0.02}
    tensors = load_file(llama / "model.safetensors")
    for layer in range(3):
        for name, scale in scales.items():
            tensors[f"model.layers.{layer}.self_attn.{name}_scale"] = torch.tensor([scale])
    reference = Reference(llama)
    save_file(tensors, llama / "scaled")
    (llama / "scaled").replace(llama / "model.safetensors")
    config = json.loads((llama / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "kv_cache_scheme": {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False},
    }
    (llama / "config.json").write_text(json.dumps(config))
    (result,) = evaluate(cli, llama, "--preset", "fp8", "--device", device)
    served = scheme(*(lambda x, s=scale: fp8(x / s) * s for scale in scales.values()))
    assert_same_kl(result, reference.kl(IDS[:200], served))


@pytest.mark.parametrize("case", ["sglang", "llama.cpp, rotated"])
def test_needle_answers_are_transformers_greedy_ones(cli, llama, case, device):
    flags, served = SERVED[case]
    grid = ["--lengths", 125, "--depths", 50, "--repeats", 1]
    report = cli.json("needle", llama, *flags, *grid, "--device", device)
    tokenizer = tokenizers.Tokenizer.from_file(str(llama / "tokenizer.json"))
    ids = tokenizer.encode(report["trials"][0]["prompt"]).ids
    expected = tokenizer.decode(Reference(llama).continuation(ids, 10, served))
    (answer,) = report["results"][0]["answers"]
    assert answer.replace("\ufffd", "") == expected.replace("\ufffd", "")
