"""resources/capture.py, on families that KV Lens runs itself and on some that it does not."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch
import transformers
from conftest import ROOT
from exact_model import IDS, described_layers, relative_error
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny_models import CONFIGS, SHAPE, random_model, save_tiny_model
from transformers.masking_utils import eager_mask

HYBRID = SHAPE | {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"] * 2,
}
SMALL_STATE = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8}
ALIGNED_EXPERTS = {"moe_intermediate_size": 24}  # as PyTorch's grouped product needs
ATTENTION_EXTRAS = ["k_scale", "attn.v_scale", "q_proj.q_scale", "k_proj.output_zero_point", "bias"]


@pytest.fixture
def script(ids_file, tmp_path, monkeypatch):
    def run(folder, output=tmp_path / "script.safetensors"):
        arguments = [folder, "--token-ids", ids_file, "--tokens", 100, "-o", output]
        monkeypatch.setattr(sys, "argv", ["capture.py", *map(str, arguments)])
        runpy.run_path(ROOT / "resources" / "capture.py", run_name="__main__")
        return output

    return run


def saved(family, settings, folder):
    random_model(family, settings).save_pretrained(folder)
    return folder


def metadata_of(file):
    with safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["kvlens"])


@pytest.mark.parametrize(
    "name", ["gemma2", "gpt-oss", "deepseek-v3", "gemma4", "llama4", "nemotron-h"]
)
def test_it_writes_what_our_own_capture_does(cli, script, ids_file, tmp_path, name):
    aligned = ALIGNED_EXPERTS if name in ("deepseek-v3", "nemotron-h") else {}
    folder = save_tiny_model(name, tmp_path / "model", changes=aligned)
    own = tmp_path / "own.safetensors"
    cli("capture", folder, "--token-ids", ids_file, "--tokens", 100, "-o", own)
    file = script(folder)
    found = load_file(file)
    expected = {name: x for name, x in load_file(own).items() if "output_moments" not in name}
    assert found.keys() == expected.keys()
    assert all(relative_error(found[key], expected[key].float()) < 1e-4 for key in expected)
    for layer, wanted in zip(described_layers(file), described_layers(own), strict=True):
        assert layer.pop("scale") == pytest.approx(wanted.pop("scale"))
        wanted.pop("rope", None)
        wanted["module"] = wanted["module"].replace("backbone.", "model.")  # as it is in memory
        assert {key: value for key, value in layer.items() if value is not None} == wanted
    for field in ("version", "weights_id", "weight_bytes", "uncached_layers", "recurrent_layers"):
        assert metadata_of(file)[field] == metadata_of(own).get(field, []), field


def test_a_hybrid_keeps_its_true_indices_and_skips_no_layers(cli, script, tmp_path):
    folder = saved("qwen3_5_text", HYBRID | SMALL_STATE, tmp_path / "model")
    file = script(folder)
    preset = ["--preset", "turboquant_4bit_nc"]
    result = cli.json("analyze", file, *preset)["results"][0]
    assert [(layer["index"], layer["quantized"]) for layer in result["layers"]] == [
        (1, True),
        (3, True),
    ]
    assert len(result["layers"][0]["attention_kl"]) == 6
    cli("export", file, *preset, "--to", "vllm", "-o", tmp_path / "serve.yaml")
    assert "skip" not in (tmp_path / "serve.yaml").read_text()
    estimates = [cli.json("estimate", each, *preset, "--gpu", "h100") for each in (file, folder)]
    assert estimates[0] == estimates[1]


def test_the_weights_id_is_ours_for_more_tensors_than_it_samples(cli, script, model, tmp_path):
    weights = load_file(model / "model.safetensors")
    extras = {f"model.unused.{i}": torch.full((1100,), i / 7) for i in range(2100)}
    extras |= {f"model.layers.0.self_attn.{name}": torch.ones(1) for name in ATTENTION_EXTRAS}
    extras |= {f"model.unused.{n}": torch.ones(1) for n in ("attention.bias", "mixer.k_scale")}
    save_file(weights | extras | {"mtp.fc.weight": torch.ones(9)}, model / "model.safetensors")
    cli("study", model / "config.json", "--preset", "fp8", "-o", tmp_path / "own.kvstudy")
    own = json.loads(load_file(tmp_path / "own.kvstudy")["study.json"].numpy().tobytes())["model"]
    found = metadata_of(script(model))
    assert found["weights_id"] == own["weights_id"]
    for field in ("weight_bytes", "draft_weight_bytes"):
        assert found[field] == own["bulk"][field]


def attention_calls(folder, ids):
    """What transformers gives each layer's attention, with its own mask."""
    calls = {}

    def attend(module, query, key, value, mask, **given):
        calls[module.layer_idx] = query[0], key[0], value[0], mask[0], given["scaling"]
        # Another order of sums could move a later layer's key across a step of FP8.
        eager = sys.modules[module.__module__].eager_attention_forward
        return eager(module, query, key, value, mask, **given)

    transformers.AttentionInterface.register("recorded", attend)
    transformers.AttentionMaskInterface.register("recorded", eager_mask)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="recorded"
    )
    with torch.no_grad():
        model(torch.tensor([ids]))
    return calls


def fp8_errors(call, positions):
    """For each head: the mean KL, and the output's squared error and energy."""
    queries, keys, values, mask, scale = call
    group = len(queries) // len(keys)

    def attend(dtype):
        k, v = (side.to(dtype).double().repeat_interleave(group, 0) for side in (keys, values))
        weights = (queries[:, positions].double() @ k.mT * scale + mask[:, positions]).softmax(-1)
        return weights, weights @ v

    (p, exact), (q, lossy) = attend(torch.float32), attend(torch.float8_e4m3fn)
    kl = (p.xlogy(p) - p.xlogy(q)).sum(-1).mean(-1)
    return torch.stack([kl, (lossy - exact).square().sum((1, 2)), exact.square().sum((1, 2))])


@pytest.mark.parametrize("name", ["gemma4", "llama4"])
def test_errors_are_pytorchs_on_transformers_tensors(cli, script, tmp_path, device, name):
    folder = save_tiny_model(name, tmp_path / "model")
    file = script(folder)
    assert metadata_of(file)["version"] == 2
    positions = load_file(file)["query_positions"]
    calls = attention_calls(folder, IDS[:100])
    readers = {}
    for index, (_, keys, *_) in calls.items():
        owner = next(earlier for earlier in calls if calls[earlier][1].equal(keys))
        readers[owner] = [*readers[owner], index] if owner != index else []
    assert any(readers.values()) == (name == "gemma4")
    report = cli.json("analyze", file, "--preset", "fp8", "--target", "none", "--device", device)
    layers = report["results"][0]["layers"]
    assert {layer["index"]: layer.get("readers", []) for layer in layers} == readers
    assert {entry["index"]: entry["reads"] for entry in report["uncached_layers"]} == {
        reader: owner for owner in readers for reader in readers[owner]
    }

    def check(figures, indices):
        kl, error, energy = sum(fp8_errors(calls[index], positions) for index in indices)
        assert figures["attention_kl"] == pytest.approx((kl / len(indices)).tolist(), rel=1e-4)
        assert figures["output_nmse"] == pytest.approx((error / energy).tolist(), rel=1e-4)

    for layer in layers:
        indices = [layer["index"], *readers[layer["index"]]]
        check(layer, indices)
        for reader in layer.get("by_reader", []):
            check(reader, [reader["index"]])
        assert len(layer.get("by_reader", [layer])) == len(indices)


def test_a_layer_with_only_an_mlp_is_not_taken_for_a_recurrent_one(cli, script, tmp_path):
    folder = save_tiny_model("nemotron-h", tmp_path / "model", changes=ALIGNED_EXPERTS)
    blocks = transformers.AutoConfig.from_pretrained(folder).layer_types
    others = cli.json("resolve", script(folder), "--preset", "fp8")["uncached_layers"]
    assert [(layer["index"], layer["kind"], layer.get("recurrence")) for layer in others] == [
        (index, "recurrent", "Mamba-2") if block == "linear_attention" else (index, "mlp", None)
        for index, block in enumerate(blocks)
        if block != "full_attention"
    ]


def test_a_sparse_layer_names_its_indexer(cli, script, tmp_path):
    settings = CONFIGS["deepseek-v3"][1] | ALIGNED_EXPERTS | {"q_lora_rank": 16}
    settings |= {"index_head_dim": 32, "index_n_heads": 2, "index_topk": 128}
    file = script(saved("deepseek_v32", settings, tmp_path / "model"))
    layer = cli.json("analyze", file, "--preset", "fp8")["results"][0]["layers"][0]
    assert layer["sparse"] == {"indexer_dim": 32, "top_k": 128, "compress_ratio": 0}
    assert layer["attention_kl"]


def test_attention_that_a_capture_cannot_describe_gets_no_queries(cli, script, tmp_path, capsys):
    file = script(saved("bloom", {"vocab_size": 97, "n_head": 4}, tmp_path / "model"))
    assert "layers [0, 1] get no attention metrics" in capsys.readouterr().err
    layers = cli.json("analyze", file, "--preset", "fp8")["results"][0]["layers"]
    assert [(len(layer["key_nmse"]), layer["attention_kl"]) for layer in layers] == [(4, [])] * 2


def test_it_replaces_nothing_but_an_earlier_capture(script, model, ids_file, tmp_path, capsys):
    earlier = Path(shutil.copy(ROOT / "tests" / "formats" / "capture-1.safetensors", tmp_path))
    earlier.chmod(0o644)
    assert len(load_file(script(model, earlier))["token_ids"]) == 100
    earlier.chmod(0o444)
    (tmp_path / "link").symlink_to(model / "model.safetensors")
    weights = shutil.copy(model / "model.safetensors", tmp_path / "weights.safetensors")
    study = shutil.copy(ROOT / "tests" / "formats" / "study-1.kvstudy", tmp_path)
    (tmp_path / "models--a--b" / "blobs").mkdir(parents=True)

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    for output, reason in (
        (model / "model.safetensors", "model's own files"),
        (model / "model-00001-of-00002.safetensors", "model's own files"),
        (model / "tokenizer.json", "model's own files"),
        (tmp_path / "link", "model's own files"),
        (tmp_path / "models--a--b" / "blobs" / "0f", "model's own files"),
        *((path, "not a capture") for path in (ids_file, weights, study, model)),
        (earlier, "read-only"),
        (tmp_path / "absent" / "c.safetensors", "cannot be written"),
    ):
        # This folder holds no model, so only a refusal before the work gets as far as an exit.
        with pytest.raises(SystemExit, match="2"):
            script(tmp_path, output)
        assert reason in capsys.readouterr().err
    assert files() == before
    assert not list(tmp_path.glob(".kvlens-*"))


def test_it_fails_if_it_saw_no_keys_and_values(script, tmp_path):
    settings = {"vocab_size": 97, "hidden_size": 16, "num_hidden_layers": 1}
    with pytest.raises(SystemExit, match="cached no keys and values"):
        script(saved("mamba", settings, tmp_path / "model"))
    assert not (tmp_path / "script.safetensors").exists()
