"""resources/capture.py, on families that KV Lens runs itself and on some that it does not."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT
from exact_model import described_layers, relative_error
from safetensors import safe_open
from safetensors.torch import load_file
from tiny_models import SHAPE, random_model, save_tiny_model

HYBRID = SHAPE | {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"] * 2,
}
SMALL_STATE = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8}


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


@pytest.mark.parametrize("name", ["gemma2", "gpt-oss", "deepseek-v3"])
def test_it_writes_what_our_own_capture_does(cli, script, ids_file, tmp_path, name):
    aligned = {"moe_intermediate_size": 24} if name == "deepseek-v3" else {}
    folder = save_tiny_model(name, tmp_path / "model", changes=aligned)
    own = tmp_path / "own.safetensors"
    cli("capture", folder, "--token-ids", ids_file, "--tokens", 100, "-o", own)
    file = script(folder)
    found, expected = load_file(file), load_file(own)
    assert found.keys() == expected.keys()
    assert all(relative_error(found[key], expected[key].float()) < 1e-4 for key in expected)
    for layer, wanted in zip(described_layers(file), described_layers(own), strict=True):
        assert layer.pop("scale") == pytest.approx(wanted.pop("scale"))
        del wanted["rope"]
        assert {key: value for key, value in layer.items() if value is not None} == wanted
    for field in ("version", "weights_id", "weight_bytes"):
        assert metadata_of(file)[field] == metadata_of(own)[field], field


def test_a_hybrid_keeps_its_true_indices_and_skips_no_layers(cli, script, ids_file, tmp_path):
    folder = saved("qwen3_5_text", HYBRID | SMALL_STATE, tmp_path / "model")
    message = cli.refusal("capture", folder, "--token-ids", ids_file, "-o", tmp_path / "no")
    assert "resources/capture.py" in message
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
    # Only the folder's weights can be read; the capture's are computed from its config.
    computed, read = (each["results"][0].pop("fit")["weight_bytes"] for each in estimates)
    assert estimates[0] == estimates[1]
    assert 0.4 < computed / read < 1.1  # the files are float32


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
