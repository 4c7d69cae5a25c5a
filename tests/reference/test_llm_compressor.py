"""llm-compressor runs our recipes, and we read its checkpoints. tests/engines installs it."""

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

llmcompressor = pytest.importorskip("llmcompressor")
datasets = pytest.importorskip("datasets")

TEXTS = ["one small step " * 6, "QUITE ANOTHER #2! " * 5, "the last; " * 9]
IGNORING = """
a_stage:
  a_modifiers:
    QuantizationModifier:
      ignore: [lm_head, 're:.*layers.0..*']
      config_groups: {g: {targets: [Linear], weights: {num_bits: 8, strategy: channel}}}
      kv_cache_scheme: {num_bits: 8, type: float}
"""


def oneshot(model, recipe, folder):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(model / "tokenizer.json"))
    tokenizer.pad_token = "!"
    llmcompressor.oneshot(
        model=transformers.AutoModelForCausalLM.from_pretrained(model),
        processor=tokenizer,
        dataset=datasets.Dataset.from_dict(dict(tokenizer(TEXTS))),
        recipe=str(recipe),
        num_calibration_samples=len(TEXTS),
        shuffle_calibration_samples=False,
        output_dir=str(folder),
    )
    return load_file(folder / "model.safetensors")


def calibrate(cli, model, preset, output):
    texts = []
    for index, words in enumerate(TEXTS):
        texts += ["--text", output.with_name(f"{index}.txt")]
        texts[-1].write_text(words)
    cli("calibrate", model, "--preset", preset, *texts, "-o", output)
    return yaml.safe_load(output.read_text())


@pytest.mark.parametrize("preset", ["fp8_tensor", "fp8_head", "int8_head", "int4_tensor_zp"])
def test_its_scales_are_ours(cli, model, tmp_path, preset):
    ours = calibrate(cli, model, preset, tmp_path / "ours.yaml")
    cli("export", model, "--preset", preset, "--to", "llm-compressor", "-o", tmp_path)
    oneshot(model, tmp_path / "recipe.yaml", tmp_path / "made")
    cli("export", model, "--preset", tmp_path / "made", "--to", "kvlens", "-o", tmp_path / "t.yaml")
    theirs = yaml.safe_load((tmp_path / "t.yaml").read_text())
    assert (theirs["key"], theirs["value"]) == (ours["key"], ours["value"])
    for our_side, their_side in zip(ours["calibration"], theirs["calibration"], strict=True):
        for layer in range(8):
            our, their = our_side["layers"][layer], their_side["layers"][layer]
            assert our["scale"] == pytest.approx(their["scale"], rel=1e-5)
            assert our.get("zero_point") == their.get("zero_point")

    saved = cli.json("resolve", model, "--preset", tmp_path / "made" / "recipe.yaml")
    assert saved["layers"] == cli.json("resolve", model, "--preset", preset)["layers"]


def test_an_export_over_a_recipe_keeps_its_weights_and_mends_its_scales(cli, model, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(IGNORING)
    before = oneshot(model, recipe, tmp_path / "before")
    audit = cli.attempt("resolve", model, "--preset", tmp_path / "before").stderr
    assert "layer 0" in audit
    assert "never set" in audit

    cli("export", model, "--preset", recipe, "--to", "llm-compressor", "-o", recipe)
    after = oneshot(model, recipe, tmp_path / "after")
    assert after.keys() == before.keys()
    assert all(torch.equal(after[name], before[name]) for name in after if ".weight" in name)
    assert "model.layers.1.mlp.up_proj.weight_scale" in after
    assert "model.layers.0.mlp.up_proj.weight_scale" not in after

    ours = calibrate(cli, model, "fp8_tensor", tmp_path / "ours.yaml")["calibration"][0]["layers"]
    assert after["model.layers.0.self_attn.k_scale"].tolist() == pytest.approx(ours[0]["scale"])
    assert before["model.layers.0.self_attn.k_scale"].tolist() != pytest.approx(ours[0]["scale"])
    flags = yaml.safe_load((tmp_path / "recipe.vllm.yaml").read_text())
    assert flags == {"kv-cache-dtype": "fp8", "kv-cache-dtype-skip-layers": [0]}


def test_the_default_observer_is_the_one_that_the_audit_names(cli, model, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    scales = {}
    for observer in ("static_minmax", "minmax", None):
        modifier = {"kv_cache_scheme": {"type": "float", "observer": observer}}
        recipe.write_text(
            yaml.dump({"a_stage": {"a_modifiers": {"QuantizationModifier": modifier}}})
        )
        weights = oneshot(model, recipe, tmp_path / str(observer))
        scales[observer] = [weights[name].item() for name in sorted(weights) if "k_scale" in name]
    assert scales[None] == scales["minmax"] != scales["static_minmax"]
    assert "'minmax', its default" in cli.attempt("resolve", model, "--preset", recipe).stderr


@pytest.mark.parametrize(
    "nesting",
    ["{}", "a: {{a_modifiers: {{{}}}}}", "a_stage: {{{}}}", "a_stage: {{a_modifiers: {{{}}}}}"],
)
def test_the_audit_reports_just_the_nestings_that_it_drops(cli, model, tmp_path, nesting):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(nesting.format("QuantizationModifier: {kv_cache_scheme: {type: float}}"))
    is_dropped = not llmcompressor.recipe.Recipe.create_instance(str(recipe)).modifiers
    assert ("drops this" in cli.attempt("resolve", model, "--preset", recipe).stderr) == is_dropped
