"""What the Python package offers a notebook."""

import importlib
import subprocess
import sys

import kvlens
import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import ROOT


def test_it_imports_no_framework(cli):
    code = "import sys, kvlens; assert 'torch' not in sys.modules; print(kvlens.__version__)"
    folder = kvlens.__path__[0] + "/.."
    version = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)
    assert version.strip() in cli("--version")


def test_a_round_trip_is_the_reference_quantizers(device):
    gguf = pytest.importorskip("gguf")
    values = np.random.default_rng(0).normal(size=(2, 3, 50, 64)).astype(np.float32)
    kind = gguf.GGMLQuantizationType.Q8_0
    expected = gguf.dequantize(gguf.quantize(values, kind), kind)
    np.testing.assert_array_equal(kvlens.round_trip(values, "q8_0_unrotated"), expected)
    np.testing.assert_array_equal(
        kvlens.round_trip(values.astype(np.float64), "q8_0_unrotated"), expected
    )
    tensor = torch.from_numpy(values).to(device, torch.bfloat16).transpose(1, 2).requires_grad_()
    assert torch.equal(kvlens.round_trip(tensor, "fp8"), tensor.to(torch.float8_e4m3fn).float())
    assert torch.equal(kvlens.round_trip(tensor, "none"), tensor.float())


def test_every_codec_keeps_most_of_a_real_capture(sample_capture):
    capture = kvlens.open_capture(sample_capture)
    keys = capture.keys(5)[:, :128]
    for name in kvlens.codec_names():
        decoded = kvlens.round_trip(keys, name, rope=capture.rope(5))
        cosine = (decoded * keys).sum() / np.linalg.norm(decoded) / np.linalg.norm(keys)
        assert cosine > 0.55, name
        assert name == "none" or not np.array_equal(decoded, keys), name
    by_fields = kvlens.round_trip(keys, {"base": "lloyd3", "bits": 4})
    np.testing.assert_array_equal(by_fields, kvlens.round_trip(keys, "lloyd4"))


@pytest.mark.parametrize(
    ("tensor", "codec", "words"),
    [
        (np.ones(64, np.float32), "fp8", "an axis of tokens"),
        (np.ones((0, 64), np.float32), "fp8", "an axis of tokens"),
        (np.ones((2, 64), np.int32), "fp8", "float32, float16 or bfloat16"),
        (np.full((2, 64), np.nan, np.float32), "fp8", "not finite"),
        (np.ones((2, 2048), np.float32), "fp8", "1024 channels"),
        (np.ones((2, 64), np.float32), "fp9", "fp9"),
    ],
)
def test_a_bad_round_trip_says_why(tensor, codec, words):
    with pytest.raises(kvlens.InputError, match=words):
        kvlens.round_trip(tensor, codec)


def test_a_capture_has_the_files_tensors(sample_capture):
    capture, stored = (
        kvlens.open_capture(sample_capture),
        safetensors.torch.load_file(sample_capture),
    )
    assert capture.layers == list(range(30))
    for name, read in {
        "key": capture.keys,
        "value": capture.values,
        "query": capture.queries,
    }.items():
        np.testing.assert_array_equal(read(7), stored[f"layers.7.{name}"].float())
    assert len(capture.query_positions(7)) == capture.queries(7).shape[1]
    with pytest.raises(kvlens.InputError, match="no cache of layer 30"):
        capture.keys(30)


def test_released_files_open(sample_capture):
    formats = ROOT / "tests" / "formats"
    assert "kvlens: 1" in kvlens.open_preset(formats / "preset-1.yaml").yaml
    assert kvlens.open_capture(formats / "capture-1.safetensors").layers
    study = kvlens.open_study(formats / "study-1.kvstudy")
    assert study.compared[0].name in [preset.name for preset in study.presets]
    errors = study.numbers(study.results["errors"][0]["layers"][0]["output_nmse"])
    assert len(errors) == study.model["layers"][0]["heads"]
    assert all(kvlens.open_preset(name).name == name for name in kvlens.preset_names())
    with pytest.raises(kvlens.InputError, match="not a study"):
        kvlens.open_study(sample_capture)


def test_another_vllm_is_named_and_left_alone(monkeypatch, caplog):
    plugin = importlib.import_module("kvlens.vllm")
    monkeypatch.setattr(plugin, "version", lambda package: "0.37.1")
    monkeypatch.setitem(sys.modules, "kvlens.vllm.hooks", None)  # importing it would fail
    plugin.register()
    assert "needs vLLM 0.36, but this is 0.37.1" in caplog.text
