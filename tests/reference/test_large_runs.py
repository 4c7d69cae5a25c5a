"""What `evaluate` does for a large model: it streams the weights, and may run in 16 bits."""

import json

import pytest
import torch
from conftest import Program
from safetensors.torch import load_file, save_file
from tiny_models import save_tiny_model

IDS = torch.randint(97, (384,), generator=torch.Generator().manual_seed(2)).tolist()
AMPLE = 4096


@pytest.fixture
def ids(tmp_path):
    (tmp_path / "ids.json").write_text(json.dumps(IDS))
    return tmp_path / "ids.json"


@pytest.fixture
def evaluate(ids):
    def run(model, *presets, window=128, megabytes=AMPLE, bits=32):
        probe = Program("kvlens-evaluation-probe")
        return json.loads(probe(model, ids, window, megabytes, bits, *presets))

    return run


def test_weights_that_do_not_fit_stream_once_for_all_windows_and_presets(evaluate, tmp_path):
    # 50 MB of layers, of which a device of 100 MB has room for about a third.
    changes = {"hidden_size": 192, "head_dim": 64, "intermediate_size": 2560}
    model = save_tiny_model("llama-bytes", tmp_path / "model", changes=changes)
    presets = ("fp8", "q4_0")
    resident = evaluate(model, *presets, window=16)
    assert evaluate(model, *presets, window=16, megabytes=100) == resident
    assert resident["loads"] == 1
    # With no room at all, each window is a pass of its own.
    cramped = evaluate(model, *presets, window=16, megabytes=1)
    assert (cramped["loads"], cramped["kl"]) == (len(IDS) // 16, resident["kl"])


def test_measuring_the_noise_does_not_stream_the_weights_again(evaluate, tmp_path):
    changes = {"hidden_size": 192, "head_dim": 64, "intermediate_size": 2560}
    model = save_tiny_model("llama-bytes", tmp_path / "model", changes=changes)
    resident = evaluate(model, "turboquant_mse2", bits=16)
    assert (resident["dtype"], resident["loads"]) == ("float16", 1)
    assert evaluate(model, "turboquant_mse2", megabytes=50, bits=16) == resident


def test_16_bits_are_kept_only_while_their_noise_is_small(evaluate, chat_model):
    coarse = evaluate(chat_model, "turboquant_mse2", "none", bits=16)
    assert (coarse["dtype"], coarse["notes"]) == ("float16", [])
    assert coarse["kl"] == pytest.approx(evaluate(chat_model, "turboquant_mse2", "none")["kl"], 0.1)

    fine = evaluate(chat_model, "turboquant_mse2", save_fine_preset(chat_model), bits=16)
    assert fine["dtype"] == "float32"
    assert "over a tenth" in fine["notes"][0]
    assert fine["kl"] == evaluate(chat_model, "turboquant_mse2", save_fine_preset(chat_model))["kl"]


def save_fine_preset(folder):
    (folder.parent / "fine.yaml").write_text("kvlens: 1\nvalue: q8_0\nignore: [0-6]\n")
    return folder.parent / "fine.yaml"


def test_a_model_that_overflows_in_float16_runs_in_bfloat16(evaluate, chat_model):
    tensors = load_file(chat_model / "model.safetensors")
    tensors["model.layers.7.mlp.down_proj.weight"] *= 1e6
    save_file(tensors, chat_model / "model.safetensors")
    assert evaluate(chat_model, "turboquant_mse2", bits=16)["dtype"] == "bfloat16"


def test_the_noise_is_what_16_bits_add_to_a_real_models_kl(cli, hub_model, device):
    def run(dtype):
        flags = ["--tokens", 256, "--target", "none", "--device", device, "--dtype", dtype]
        return cli.json("evaluate", hub_model[0], "--preset", "q8_0", *flags)

    exact, noisy = run("float32"), run("bfloat16")
    added = noisy["results"][0]["kl_mean"] - exact["results"][0]["kl_mean"]
    assert exact["noise_kl"] is None
    assert noisy["noise_kl"] == pytest.approx(added, rel=0.5)
    assert any("over a tenth" in warning for warning in noisy["results"][0]["warnings"])
