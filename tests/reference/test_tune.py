import json
import re

import pytest
import tokenizers
import torch
from conftest import ROOT
from quantized_attention import Reference, Scheme, Side, fp8
from safetensors.torch import load_file, save_file
from tiny_models import edit_config, edit_weights, save_byte_tokenizer, save_tiny_model

TOKENS = 48
TEXT = (ROOT / "resources" / "anthology.txt").read_text()[: 3 * TOKENS]


@pytest.fixture
def arguments(model, tmp_path):
    """A text with a third for each use, so that the held-out part is known."""
    (tmp_path / "text").write_text(TEXT)
    return [
        "tune",
        model,
        "--text",
        tmp_path / "text",
        "--tokens",
        TOKENS,
        "-o",
        tmp_path / "plan.yaml",
    ]


def test_each_trial_is_transformers_kl_with_that_side_of_that_layer_quantized(
    cli, model, arguments, device
):
    report = cli.json(*arguments, "--bits", 12, "--candidate", "fp8", "--device", device)
    ids = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode(TEXT).ids[:TOKENS]
    reference = Reference(model)
    assert len(report["sensitivities"]) == 16 == report["trials"] - 3
    for trial in report["sensitivities"]:
        scheme = Scheme(**{trial["side"]: Side(fp8)}, layers=[trial["layer"]])
        assert trial["measured_kl"] == pytest.approx(
            float(reference.kl(ids, scheme).mean()), rel=0.02
        )
    assert max(null["kl"] for null in report["noise_floor"]) < 1e-7


def test_a_targets_trials_have_its_rounding(cli, model, arguments, tmp_path):
    candidates = ["--candidate", "fp8", "--candidate", "turboquant_k8v4"]
    report = cli.json(*arguments, "--bits", 9, "--target", "vllm", *candidates)
    ids = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).encode(TEXT).ids[:TOKENS]
    reference = Reference(model)
    # TurboQuant's k8v4 has the same keys as fp8, but its kernel leaves the queries alone.
    keys = [t for t in report["sensitivities"] if (t["layer"], t["side"]) == (3, "key")]
    assert sorted(trial["rounds_queries"] for trial in keys) == [False, True]
    for trial in keys:
        scheme = Scheme(Side(fp8), layers=[3], queries=fp8 if trial["rounds_queries"] else None)
        assert trial["measured_kl"] == pytest.approx(
            float(reference.kl(ids, scheme).mean()), rel=0.02
        )
    (tmp_path / "held").write_text(TEXT[2 * TOKENS :])
    again = cli.json("evaluate", model, "--preset", arguments[-1], "--text", tmp_path / "held")
    assert "target: vllm" in arguments[-1].read_text()
    assert again["results"][0]["kl_mean"] == report["measured_kl"]


@pytest.mark.parametrize("gpu", ["h100", "a100"])
@pytest.mark.parametrize("bits", [6, 9])
def test_a_budget_holds_for_the_engines_bytes_at_the_models_context(cli, tmp_path, gpu, bits):
    sizes = {"vocab_size": 256, "num_hidden_layers": 12, "head_dim": 64, "sliding_window": 512}
    sizes |= {"max_position_embeddings": 32768, "sliding_window_pattern": 6}
    folder = save_tiny_model("gemma3", tmp_path / "model", changes=sizes)
    save_byte_tokenizer(folder)
    plan = tmp_path / "plan.yaml"
    flags = ["--target", "vllm", "--gpu", gpu]
    report = cli.json("tune", folder, "--bits", bits, *flags, "--tokens", TOKENS, "-o", plan)
    assert (report["context"], report["allocated_by"]) == (32768, "vllm")
    served, plain = cli.json("estimate", folder, "--preset", plan, "--preset", "none", *flags)[
        "results"
    ]
    assert served["cache_bytes"] == report["cache_bytes"] <= plain["cache_bytes"] * bits / 16
    rivals = {rival["preset"]: rival for rival in report["presets"]}
    assert (rivals["fp8"]["bits_per_value"], rivals["q8_0"]["allocated_by"]) == (8, None)


@pytest.mark.parametrize("kept", [0, 5])
def test_the_saved_plan_fits_and_measures_as_reported(
    cli, model, arguments, tmp_path, kept, device
):
    flags = ["--keep-last", kept, "--trials", 40, "--device", device]
    report = cli.json(*arguments, "--bits", 5.2, *flags)
    assert report["trials"] == 40 == 3 + sum(entry["tried"] for entry in report["sensitivities"])
    saved = cli.json("resolve", model, "--preset", arguments[-1])
    assert 5.1 < saved["bits_per_value"] == report["bits_per_value"] <= 5.2

    (tmp_path / "held").write_text(TEXT[2 * TOKENS :])
    again = cli.json(
        "evaluate",
        model,
        "--preset",
        arguments[-1],
        "--text",
        tmp_path / "held",
        "--device",
        device,
    )
    assert again["results"][0]["kl_mean"] == report["measured_kl"]
    assert len(report["refinements"]) > 1
    chosen = next(
        step for step in report["refinements"] if step["predicted_kl"] == report["predicted_kl"]
    )
    # On the search's own text, as the KL of 48 tokens differs severalfold between passages.
    assert 0.3 < chosen["predicted_kl"] / chosen["measured_kl"] < 3
    assert chosen["measured_kl"] <= report["refinements"][0]["measured_kl"]
    kls = [point["predicted_kl"] for point in report["frontier"]]
    assert kls == sorted(kls, reverse=True)
    assert (kls[-1], report["frontier"][-1]["bits_per_value"]) == (0, 16)


def test_the_layer_that_matters_is_the_one_that_is_skipped(cli, model, arguments):
    tensors = load_file(model / "model.safetensors")
    for layer in (2, 3, 5):
        tensors[f"model.layers.{layer}.self_attn.o_proj.weight"] *= 0.05
    save_file(tensors, model / "model.safetensors")
    report = cli.json(
        *arguments, "--bits", 12, "--target", "vllm", "--preset", "turboquant_3bit_nc"
    )
    assert [layer["index"] for layer in report["layers"] if layer["quantized"]] == [2, 3, 5]
    assert len(report["refinements"]) > 1


@pytest.mark.parametrize(
    "engine",
    [
        "vllm",
        "llm-compressor",
        "llama.cpp",
        "sglang",
        "tensorrt-llm",
        "fastdeploy",
        "transformers",
        "kvtuner",
    ],
)
def test_a_targets_plan_exports_as_it_is(cli, model, tmp_path, engine):
    arguments = ["tune", model, "--tokens", 160, "-o", tmp_path / "plan.yaml"]
    flags = ["--target", engine, "--context", 2048, "--trials", 20]
    assert cli.json(*arguments, "--bits", 8.4, *flags)["bits_per_value"] <= 8.4
    (tmp_path / "out").mkdir()
    cli(
        "export",
        model,
        "--preset",
        arguments[-1],
        "--to",
        engine,
        "-o",
        tmp_path / "out" / "kivi.yaml" if "kivi" in arguments[-1].read_text() else tmp_path / "out",
    )


def test_an_engines_plan_has_the_checkpoints_own_scales(cli, model, arguments, tmp_path):
    scales = {
        f"model.layers.{layer}.self_attn.{side}_scale": torch.tensor([0.03125])
        for layer in range(8)
        for side in "kv"
    }
    edit_weights(model, lambda tensors: tensors.update(scales))
    settings = {"kv_cache_scheme": {"type": "float", "num_bits": 8}}
    edit_config(model, lambda config: config.update(quantization_config=settings))
    cli(*arguments, "--bits", 10, "--target", "vllm", "--preset", "fp8_tensor")
    assert "origin: loaded" in arguments[-1].read_text()
    cli("export", model, "--preset", arguments[-1], "--to", "vllm", "-o", tmp_path / "serve.yaml")


def test_a_plan_tuned_for_one_model_warns_on_another(cli, model, arguments, tmp_path):
    cli(*arguments, "--bits", 16, "--target", "vllm", "--preset", "fp8", "--trials", 20)
    plan = ["--preset", arguments[-1]]
    assert "tuned for" not in cli.attempt("resolve", model, *plan).stderr
    other = save_tiny_model("gpt2", tmp_path / "other")
    (tmp_path / "ids.json").write_text(json.dumps(list(range(20))))
    for command, *flags in (
        ["resolve"],
        ["evaluate", "--token-ids", tmp_path / "ids.json"],
        ["export", "--to", "vllm", "-o", tmp_path / "serve.yaml"],
    ):
        result = cli.attempt(command, other, *plan, *flags)
        assert result.returncode == 0, result.stderr
        assert re.search(r"tuned for model \(llama.*this model is other \(gpt2", result.stderr)


def test_no_trial_or_plan_is_judged_by_a_calibration_that_saw_the_text(
    cli, model, arguments, tmp_path
):
    (tmp_path / "longer").write_text("Something else comes first. " + TEXT)
    saved = tmp_path / "saved.yaml"
    cli("calibrate", model, "--preset", "int4_head", "--text", tmp_path / "longer", "-o", saved)
    fitted, fresh = (
        cli.json(*arguments, "--bits", 8, "--preset", preset) for preset in (saved, "int4_head")
    )
    assert fitted["sensitivities"] == fresh["sensitivities"]
    assert fitted["measured_kl"] == fresh["measured_kl"]
    assert "the same text that this plan is scored on" in " ".join(fitted["warnings"])


def test_pins_hold(cli, arguments):
    flags = ["--ignore", "0,-1", "--pin", "2-3=q8_0", "--trials", 20]
    layers = cli.json(*arguments, "--bits", 8, *flags)["layers"]
    assert [layer["quantized"] for layer in layers] == [False] + [True] * 6 + [False]
    assert [layer["key"] == layer["value"] == "q8_0" for layer in layers[1:5]] == [
        False,
        True,
        True,
        False,
    ]


def test_a_limit_of_kl_is_met_with_fewer_bytes_as_it_loosens(cli, arguments):
    tight, loose = (
        cli.json(*arguments, "--max-kl", limit, "--trials", 40) for limit in (0.003, 0.1)
    )
    for report, limit in ((tight, 0.003), (loose, 0.1)):
        same = [
            step for step in report["refinements"] if step["predicted_kl"] == report["predicted_kl"]
        ]
        assert limit / 2 < max(run["measured_kl_interval"][1] for run in (report, *same)) <= limit
    assert loose["bits_per_value"] < tight["bits_per_value"] - 1
    assert (
        "nothing was quantized"
        in cli.json(*arguments, "--max-kl", 0, "--trials", 20)["warnings"][0]
    )


@pytest.mark.parametrize(
    ("flag", "limit", "rest"),
    [
        ("--bits", 1, []),
        ("--bits", 3, ["--target", "vllm", "--ignore", 3]),
        ("--gib", 1e-6, ["--context", 100000]),
        ("--max-kl", 1e-9, ["--target", "kvtuner"]),
    ],
)
def test_an_impossible_budget_names_the_nearest_that_is_possible(cli, arguments, flag, limit, rest):
    arguments = [*arguments, *rest, "--trials", 20]
    output = arguments[arguments.index("-o") + 1]
    nearest = float(
        re.search(r"smallest possible \w+ is (\S+)", cli.refusal(*arguments, flag, limit))[1]
    )
    assert not output.exists()
    cli(*arguments, flag, nearest)
    if flag != "--max-kl":
        cli.refusal(*arguments, flag, nearest * 0.995)


def test_ids_alone_are_enough_and_may_outrun_the_context(cli, tmp_path):
    folder = save_tiny_model("gpt2", tmp_path / "model")
    (tmp_path / "ids.json").write_text(json.dumps([index * index % 97 for index in range(2400)]))
    flags = ["--token-ids", tmp_path / "ids.json", "--tokens", 900, "--trials", 9]
    result = cli.attempt("tune", folder, "--bits", 5, *flags, "-o", tmp_path / "plan.yaml")
    assert result.returncode == 0, result.stderr
    assert "the trials score fewer tokens than you asked for" in result.stderr
    assert result.stderr.index("by the gradients") < result.stderr.index("will take an estimated")
    assert "* the tuned plan" in result.stdout


def test_bad_requests_are_refused(cli, arguments, tmp_path):
    assert "at 2048 tokens" in cli.refusal(*arguments, "--gib", 1e-6)
    cli.refusal(*arguments)
    cli.refusal(*arguments, "--bits", 4, "--max-kl", 1)
    assert "LAYERS=PRESET" in cli.refusal(*arguments, "--bits", 4, "--pin", "3")
    vllm = [*arguments, "--bits", 12, "--target", "vllm"]
    assert "no setting to keep the first or last" in cli.refusal(*vllm, "--keep-last", 4)
    assert "cannot serve any quantized plan" in cli.refusal(*vllm, "--candidate", "lens4")
    long_kept = ["--bits", 4, "--keep-last", 40, "--context", 2048]
    assert "48 tokens would quantize only 8" in cli.refusal(*arguments, *long_kept)
    assert "overwrite an input" in cli.refusal(*arguments[:-1], tmp_path / "text", "--bits", 4)
    (tmp_path / "ids.json").write_text(str(list(range(10))))
    few_ids = [*arguments[:2], "--token-ids", tmp_path / "ids.json", *arguments[4:]]
    assert "this text has 10" in cli.refusal(*few_ids, "--bits", 4)


def test_a_text_too_short_to_tune_on_is_replaced_with_a_warning(cli, arguments, tmp_path):
    (tmp_path / "text").write_text("Too short.")
    warnings = cli.json(*arguments, "--bits", 4, "--trials", 1)["warnings"]
    assert "has only 10, so it ran on the model-written anthology" in " ".join(warnings)
