"""The workbench's side of the vLLM plugin: from a search or advice to the files that it loads."""

import shlex
from pathlib import Path

import pytest
import yaml
from conftest import ROOT
from tiny_models import save_byte_tokenizer, save_tiny_model

SEARCH = ["--tokens", 256, "--trials", 5, "--context", 8192]


def kl_of(cli, model, *flags):
    return cli.json("evaluate", model, "--tokens", 200, *flags)["results"][0]["kl_mean"]


@pytest.mark.parametrize("family", ["llama-bytes", "gemma3"])
def test_a_default_search_fits_the_plugins_bytes_and_exports_as_it_is(cli, tmp_path, family):
    sizes = {"vocab_size": 256, "head_dim": 64, "max_position_embeddings": 8192}
    sliding = {"sliding_window": 128} if family == "gemma3" else {}
    model = save_tiny_model(family, tmp_path / "model", changes=sizes | sliding)
    save_byte_tokenizer(model)
    plan, config = tmp_path / "plan.yaml", tmp_path / "serve.yaml"
    tuned = cli.json("tune", model, "--bits", 4.5, *SEARCH, "-o", plan)
    assert tuned["target"] == tuned["allocated_by"] == "plugin"
    assert 4.2 < tuned["bits_per_value"] <= 4.5

    export = cli.json("export", model, "--preset", plan, "--to", "plugin", "-o", config)
    assert export["warnings"] == []
    assert shlex.split(export["install"]) == ["pip", "install", str(ROOT / "app" / "python")]
    assert shlex.split(export["command"]) == ["vllm", "serve", str(model), "--config", str(config)]
    served = yaml.safe_load(config.read_text())
    assert (served["kv-cache-dtype"], served["attention-backend"]) == ("kvlens", "KVLENS")
    assert served["additional-config"] == {"kvlens_plan": export["files"][1]}
    (estimate,) = cli.json("estimate", model, "--preset", config)["results"]
    assert (estimate["target"], estimate["cache_bytes"]) == ("plugin", tuned["cache_bytes"])
    assert kl_of(cli, model, "--preset", config) == kl_of(
        cli, model, "--preset", plan, "--target", "none"
    )


def test_a_tuned_studys_report_has_the_plugins_plan_and_no_local_path(cli, chat_model, tmp_path):
    study, page = tmp_path / "a.kvstudy", tmp_path / "a.html"
    cli("study", chat_model, "--preset", "fp8", "--bits", 5, "--tokens", 64, "-o", study)
    cli("report", study, "-o", page)
    assert "Settings for vLLM + KV Lens" in page.read_text()
    assert "target: plugin" in page.read_text()
    assert str(ROOT) not in page.read_text()


def test_a_search_that_the_plugin_cannot_serve_falls_back_and_says_so(cli, model, tmp_path):
    tune = [
        "tune",
        model,
        "--bits",
        8,
        "--tokens",
        64,
        "--gpu",
        "mi300x",
        "-o",
        tmp_path / "p.yaml",
    ]
    result = cli.attempt(*tune)
    assert result.returncode == 0
    assert "codecs alone" in result.stderr
    assert "target" not in yaml.safe_load((tmp_path / "p.yaml").read_text())
    assert "NVIDIA" in cli.refusal(*tune, "--target", "plugin")


def test_an_export_calibrates_a_preset_that_lacks_its_fits(cli, model, tmp_path):
    (tmp_path / "out").mkdir()
    flags = ["--preset", "lens3_graded", "--to", "plugin", "-o", tmp_path / "out"]
    assert "first calibrates" in cli.json("export", model, *flags, "--dry-run")["warnings"][-1]
    bare = tmp_path / "config.json"
    bare.write_text((model / "config.json").read_text())
    assert "must be calibrated" in cli.refusal("export", bare, *flags)
    assert not list((tmp_path / "out").iterdir())

    export = cli.json("export", model, *flags)
    assert "model-written" in " ".join(export["warnings"])
    _, plan, fits = map(Path, export["files"])
    saved = yaml.safe_load(plan.read_text())
    assert {one["side"] for one in saved["calibration"]} == {"key", "value"}
    assert saved["tuned_for"]["name"] == "model"
    assert fits.stat().st_size > 0


def test_advice_for_vllm_offers_the_plugins_own_recommendation(cli, chat_model, tmp_path):
    flags = ["advise", chat_model, "--vram", 1, "--context", 512, "--capacity", 2, "--tokens", 256]
    advice = cli.json(*flags, "--target", "vllm")
    offer, best = advice["plugin"], advice["recommended"]
    assert offer["meets_goal"]
    assert offer["kl_ratio"] == offer["kl_mean"] / best["kl_mean"]
    assert offer["gains"] == (offer["kl_ratio"] < 1 / 1.2)
    assert any("Python package" in line for line in advice["summary"]) == offer["gains"]
    assert offer["preset"] not in [one["preset"] for one in advice["alternatives"]]

    own = cli.json(*flags, "--target", "plugin", "-o", tmp_path / "serve.yaml")
    same = next(
        one
        for one in [own["recommended"], *own["alternatives"]]
        if one["preset"] == offer["preset"]
    )
    assert same["sequences"] == offer["sequences"]
    assert same["kl_mean"] == pytest.approx(offer["kl_mean"], rel=0.02)
    assert (own["plugin"], own["install"]) == (None, offer["install"])
