"""A quantizer from outside, as a file of dequantized keys and values."""

import re

import pytest
import torch
from conftest import ROOT
from quantized_attention import q4_0
from safetensors.torch import load_file, save_file

METRICS = ["key_nmse", "value_nmse", "attention_kl", "output_nmse"]


@pytest.fixture(scope="module")
def cache(sample_capture):
    tensors = load_file(sample_capture)
    return {name: x.float() for name, x in tensors.items() if name.endswith((".key", ".value"))}


def test_ggufs_own_output_measures_like_the_preset(cli, sample_capture, cache, tmp_path, device):
    file = tmp_path / "theirs.safetensors"
    save_file({name: q4_0(x) for name, x in cache.items()}, file, {"bits_per_value": "4.5"})
    flags = ["--preset", "q4_0_unrotated", "--target", "none", "--device", device]
    ours, theirs = cli.json("analyze", sample_capture, "--dequantized", file, *flags)["results"]
    assert (theirs["preset"], theirs["bits_per_value"]) == ("theirs", ours["bits_per_value"])
    for own, other in zip(ours["layers"], theirs["layers"], strict=True):
        for metric in METRICS:
            assert other[metric] == pytest.approx(own[metric], rel=2e-3)


def test_the_manuals_script_works(cli, sample_capture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "capture.safetensors").symlink_to(sample_capture)
    manual = (ROOT / "docs" / "your-quantizer.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    (result,) = cli.json("analyze", sample_capture, "--dequantized", "mine.safetensors")["results"]
    assert result["bits_per_value"] == 4.25
    assert all(0.005 < error < 0.1 for error in result["layers"][3]["value_nmse"])


def test_what_is_left_out_stays_unquantized(cli, sample_capture, cache, tmp_path):
    file = tmp_path / "one.safetensors"
    save_file({"layers.3.value": 1.1 * cache["layers.3.value"]}, file, {"bits_per_value": " 1 "})
    (result,) = cli.json("analyze", sample_capture, "--dequantized", file)["results"]
    assert result["bits_per_value"] == pytest.approx(16 - 15 / 60)
    assert [layer["index"] for layer in result["layers"] if layer["quantized"]] == [3]
    layer = result["layers"][3]
    assert layer["value_nmse"] + layer["output_nmse"] == pytest.approx([0.01] * 12, rel=1e-3)
    assert layer["key_nmse"] == [0] * 3


@pytest.mark.parametrize(
    ("name", "edit", "bits", "cause"),
    [
        ("layers.0.key", lambda x: x, None, "bits_per_value"),
        ("layers.0.key", lambda x: x, "4 bits", "bits_per_value"),
        ("layers.0.key", lambda x: x, "nan", "bits_per_value"),
        ("layers.0.key", lambda x: x[:, 1:].contiguous(), "4", "but the capture's is"),
        ("layers.0.key", lambda x: x * torch.nan, "4", "layers.0.key"),
        ("layers.0.key", lambda x: x.to(torch.int8), "4", "layers.0.key"),
        ("layers.30.key", lambda x: x, "4", "no tensor of this name"),
        ("keys", lambda x: x, "4", "no tensor named layers.N.key"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(
    cli, sample_capture, cache, tmp_path, name, edit, bits, cause
):
    file = tmp_path / "bad.safetensors"
    save_file({name: edit(cache["layers.0.key"])}, file, bits and {"bits_per_value": bits})
    assert cause in cli.refusal("analyze", sample_capture, "--dequantized", file)
