"""The calibrate command, from texts and from checkpoints, and the quality of the lens presets."""

import shutil
from pathlib import Path
from statistics import mean

import pytest
import torch
import yaml
from safetensors.torch import load_file
from tiny_models import edit_config, edit_weights

FP8_SCHEME = {"num_bits": 8, "type": "float", "strategy": "attn_head", "symmetric": True}


def add_scales(folder, scheme, tensors):
    """As llm-compressor saves a model whose cache alone is quantized."""
    scales = {
        f"model.layers.{layer}.self_attn.{name}": tensor
        for layer in range(8)
        for name, tensor in tensors(layer).items()
    }
    edit_weights(folder, lambda weights: weights.update(scales))
    settings = {
        "quant_method": "compressed-tensors",
        "config_groups": {},
        "kv_cache_scheme": scheme,
    }
    edit_config(folder, lambda config: config.update(quantization_config=settings))


def test_scales_cover_every_text_and_judge_another(cli, model, tmp_path, device):
    texts = [tmp_path / name for name in ("a.txt", "b.txt", "c.txt")]
    for text, words in zip(
        texts, ("one small step ", "QUITE ANOTHER #2! ", "held out; "), strict=True
    ):
        text.write_text(words * 9)
        cli("capture", model, "--text", text, "-o", text.with_suffix(".safetensors"))
    preset = tmp_path / "mine.yaml"
    choice = ["--preset", "fp8_head", "--device", device]
    cli("calibrate", model, *choice, "--text", texts[0], "--text", texts[1], "-o", preset)

    saved = yaml.safe_load(preset.read_text())
    assert saved["name"] == "mine"
    assert str(tmp_path) not in preset.read_text()
    keys = [load_file(text.with_suffix(".safetensors"))["layers.5.key"] for text in texts[:2]]
    expected = torch.cat(keys, 1).abs().amax((1, 2)) / 448
    assert saved["calibration"][0]["layers"][5]["scale"] == pytest.approx(
        expected.tolist(), rel=1e-4
    )

    def result(text):
        return cli.json("analyze", text.with_suffix(".safetensors"), "--preset", preset)["results"][
            0
        ]

    assert result(texts[2])["layers"][5]["key_scales"]["origin"] == "calibrated"
    assert (
        "b.txt (162 tokens), and scored on this separate text" in result(texts[2])["calibration"][0]
    )
    assert "was made on this same text" in result(texts[1])["calibration"][0]
    assert "overwrite an input" in cli.refusal(
        "calibrate", model, *choice, "--text", texts[0], "-o", texts[0]
    )


def test_a_calibration_knows_its_model_by_the_weights(cli, model, tmp_path):
    def copy(name, change=lambda weights: None):
        folder = shutil.copytree(model, tmp_path / name)
        edit_weights(folder, change)
        return folder

    def warnings(used_on):
        return " ".join(cli.json("resolve", used_on, "--preset", preset)["warnings"])

    preset = tmp_path / "p.yaml"
    cli("calibrate", copy("a/final"), "--preset", "fp8_head", "--tokens", 50, "-o", preset)
    tuned = copy("b/final", lambda w: w["model.layers.5.self_attn.v_proj.weight"][40].mul_(2))
    with_scales = {"model.layers.0.self_attn.k_scale": torch.ones(1)}
    for folder, differs in ((tuned, True), (copy("same", lambda w: w.update(with_scales)), False)):
        capture, study = folder / "c.safetensors", folder / "s.kvstudy"
        cli("capture", folder, "--tokens", 50, "-o", capture)
        cli("study", folder, "--preset", "fp8", "--tokens", 50, "-o", study)
        for used_on in (folder, folder / "config.json", capture, study):
            assert ("this model is final, with different weights" in warnings(used_on)) == differs
            assert ("calibration was made on" in warnings(used_on)) == differs

    # Without weights that can be read, the shape decides.
    (tuned / "model.safetensors").write_text("not weights")
    assert warnings(tuned) == ""
    (tuned / "model.safetensors").unlink()
    assert warnings(tuned) == ""
    edit_config(tuned, lambda config: config.update(model_type="mistral"))
    assert "made on final (llama, 8 layers" in warnings(tuned)


def test_a_checkpoints_scales_are_loaded_and_labelled(cli, model, tmp_path):
    def scales(layer):
        return {
            f"{side}_scale": torch.tensor([0.5, layer + 1]).reshape(2, 1, 1).bfloat16()
            for side in "kv"
        }

    add_scales(model, FP8_SCHEME, scales)
    capture, preset = tmp_path / "c.safetensors", tmp_path / "p.yaml"
    cli("capture", model, "--tokens", 50, "-o", capture)
    cli("calibrate", model, "--preset", "fp8", "--from-checkpoint", "-o", preset)
    analyze = ["analyze", capture, "--target", "none"]
    assumed, loaded = cli.json(*analyze, "--preset", "fp8", "--preset", preset)["results"]
    assert assumed["layers"][6]["value_scales"]["origin"] == "default"
    assert any("has its own KV scales" in warning for warning in assumed["warnings"])
    report = loaded["layers"][6]["value_scales"]
    assert (report["origin"], report["least"], report["greatest"]) == ("loaded", 0.5, 7)

    refusal = cli.refusal(
        "calibrate", model, "--preset", "int8_head", "--from-checkpoint", "-o", preset
    )
    assert "its scales are for 8-bit fp8_e4m3" in refusal

    # The checkpoint is a preset itself, and vLLM would apply it unless told to skip every layer.
    assert cli.json(*analyze, "--preset", model)["results"][0]["layers"] == loaded["layers"]
    cli("export", model, "--preset", "none", "--to", "vllm", "-o", tmp_path / "serve.yaml")
    flags = yaml.safe_load((tmp_path / "serve.yaml").read_text())
    assert flags["kv-cache-dtype-skip-layers"] == list(range(8))


def test_integer_zero_points_are_loaded(cli, model, tmp_path):
    def tensors(layer):
        pair = {
            "scale": torch.tensor([0.25]),
            "zero_point": torch.tensor([-layer], dtype=torch.int8),
        }
        return {f"{side}_{name}": tensor.clone() for side in "kv" for name, tensor in pair.items()}

    add_scales(model, {"num_bits": 4, "symmetric": False}, tensors)
    cli("calibrate", model, "--preset", "int4_head", "--from-checkpoint", "-o", tmp_path / "p.yaml")
    saved = yaml.safe_load((tmp_path / "p.yaml").read_text())
    assert saved["value"] == {"code": "int", "bits": 4, "scale": "static", "zero_point": True}
    assert saved["calibration"][1]["layers"][3] == {"scale": [0.25], "zero_point": [-3]}


def test_bad_or_absent_checkpoint_scales_are_named(cli, model, tmp_path):
    command = [
        "calibrate",
        model,
        "--preset",
        "fp8",
        "--from-checkpoint",
        "-o",
        tmp_path / "p.yaml",
    ]
    assert "has no KV scales" in cli.refusal(*command)

    def scales(layer):
        scale = {1: 0, 2: float("nan")}.get(layer, 0.02)
        return {
            f"{side}_scale": torch.tensor([float(scale)])
            for side in "kv"
            if (layer, side) != (3, "v")
        }

    add_scales(model, FP8_SCHEME, scales)
    refusal = cli.refusal(*command)
    assert "layer 1, the keys' scale is zero" in refusal
    assert "layer 2, the keys' scale is not finite" in refusal
    assert "layer 3, the values' scale is missing" in refusal
    assert not (tmp_path / "p.yaml").exists()

    cli(*command, "--ignore", "1-3")
    for target in ("kvlens", "vllm"):
        export = ["export", model, "--preset", tmp_path / "p.yaml", "--ignore", "", "--to", target]
        assert "layer 3, the values' scale is missing" in cli.refusal(
            *export, "-o", tmp_path / "out.yaml"
        )
        assert not (tmp_path / "out.yaml").exists()


def test_lens_halves_turboquants_error_on_a_held_out_text(cli, hub_model, tmp_path):
    name, _ = hub_model
    fitted_on, judged = tmp_path / "sample.safetensors", tmp_path / "licence.safetensors"
    cli("capture", name, "-o", fitted_on)
    cli(
        "capture",
        name,
        "--text",
        Path(__file__).parents[2] / "LICENSE",
        "--tokens",
        1024,
        "-o",
        judged,
    )
    for bits in (3, 4):
        cli("calibrate", fitted_on, "--preset", f"lens{bits}", "-o", tmp_path / "lens.yaml")
        presets = ["--preset", tmp_path / "lens.yaml", "--preset", f"turboquant_{bits}bit_nc"]
        for kept in (0, 4):
            results = cli.json("analyze", judged, *presets, "--keep-first", kept)["results"]
            ours, theirs = (
                mean(mean(layer["output_nmse"]) for layer in r["layers"]) for r in results
            )
            assert ours < theirs / 2
            assert results[0]["cache_bytes"] <= results[1]["cache_bytes"]
