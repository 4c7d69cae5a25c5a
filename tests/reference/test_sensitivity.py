"""Each head's predicted KL, and head overrides, against transformers with that head quantized."""

import json

import pytest
import scipy
import torch
from conftest import FP8_ALONE, GPT2
from exact_model import IDS, WholeCache, load_model
from quantized_attention import fp8
from tiny_models import FAMILIES, MIXED_FAMILIES, save_tiny_model

TOKENS = IDS[:300]


class OneHeadCache(WholeCache):
    def __init__(self, model, place):
        super().__init__(model)
        self.place = place

    def update(self, keys, values, layer, *rest):
        cache = dict(zip(("key", "value"), super().update(keys, values, layer, *rest), strict=True))
        index, side, head = self.place
        if layer == index:
            cache[side] = cache[side].clone()
            cache[side][:, head] = fp8(cache[side][:, head])
        return cache["key"], cache["value"]


@torch.no_grad()
def measured_kls(folder, places):
    """With FP8 at each (layer, side, KV head) alone."""
    model = load_model(folder)

    def predictions(cache):
        return model(torch.tensor([TOKENS]), past_key_values=cache).logits.double().log_softmax(-1)

    exact = predictions(WholeCache(model))
    return torch.stack(
        [
            (exact.exp() * (exact - predictions(OneHeadCache(model, place)))).sum(-1).mean()
            for place in places
        ]
    )


@pytest.fixture
def text(tmp_path):
    (tmp_path / "ids.json").write_text(json.dumps(TOKENS))
    return ["--token-ids", tmp_path / "ids.json"]


def predicted_kls(result):
    return {
        (layer["index"], side, head): kl
        for layer in result["layers"]
        for side in ("key", "value")
        for head, kl in enumerate(layer[f"{side}_kl"])
    }


# An expert that is chosen instead of another makes a jump, which no gradient foresees.
@pytest.mark.parametrize("name", ["llama", "gpt2", "gpt-neox", "gemma2", "qwen3.5", "gemma4"])
def test_each_heads_share_is_near_its_own_trial(cli, text, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model")
    (result,) = cli.json("sensitivity", folder, *text, *FP8_ALONE, "--device", device)["results"]
    predicted = predicted_kls(result)
    ours, theirs = torch.tensor([*predicted.values()]), measured_kls(folder, predicted)
    assert scipy.stats.spearmanr(ours, theirs).statistic > 0.85
    assert (ours / theirs).log().abs().mean() < 0.4
    assert result["predicted_kl"] == pytest.approx(float(theirs.sum()), rel=0.3)


@pytest.mark.parametrize("name", sorted({*FAMILIES, *MIXED_FAMILIES}))
def test_every_family_has_gradients_in_every_cache(cli, text, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model")
    arguments = [folder, *text, *FP8_ALONE, "--device", device]
    (result,) = cli.json("sensitivity", *arguments)["results"]
    assert min(predicted_kls(result).values()) > 0
    by_position = cli.json("evaluate", *arguments)["results"][0]["kl_by_position"]
    measured = scipy.stats.trim_mean(by_position, 0.03)  # without the experts' jumps
    assert 0.1 < result["predicted_kl"] / measured < 10


def test_ignored_layers_and_kept_tokens_count(cli, model, text):
    whole, ignoring, keeping = (
        cli.json("sensitivity", model, *text, *FP8_ALONE, *flags)["results"][0]
        for flags in ([], ["--ignore", 2], ["--keep-last", 200])
    )
    layer = ignoring["layers"][2]
    assert layer["key_kl"] == [0, 0]
    assert layer["if_quantized"]["key_kl"] == whole["layers"][2]["key_kl"]
    assert 0 < keeping["predicted_kl"] < whole["predicted_kl"] / 4


@pytest.mark.parametrize("place", [(0, "key", 1), (2, "value", 0)])
def test_a_head_override_quantizes_that_head_alone(cli, text, tmp_path, place, device):
    folder = save_tiny_model("llama", tmp_path / "model")
    plan = tmp_path / "plan.yaml"
    plan.write_text("kvlens: 1\noverrides: [{{layers: [{}], {}: fp8, heads: [{}]}}]".format(*place))
    arguments = [folder, *text, "--preset", plan, "--device", device]
    (result,) = cli.json("evaluate", *arguments)["results"]
    assert result["kl_mean"] == pytest.approx(float(measured_kls(folder, [place])), rel=0.02)
    assert result["bits_per_value"] == pytest.approx(16 - 8 / 12)
    predicted = predicted_kls(cli.json("sensitivity", *arguments)["results"][0])
    assert [where for where, kl in predicted.items() if kl > 0] == [place]


@pytest.mark.parametrize("hub_model", [GPT2], indirect=True)
def test_gpt2s_previous_token_head_is_explained_and_cured(cli, hub_model, tmp_path):
    cli("capture", GPT2, "-o", tmp_path / "capture.safetensors")
    flags = ["--preset", "turboquant_4bit_nc", "--explain", "2:2"]
    (result,) = cli.json("analyze", tmp_path / "capture.safetensors", *flags)["results"]
    found = result["diagnosis"]
    assert found["output_nmse"] > 10 * result["layers"][2]["key_nmse"][2]
    assert found["output_nmse_from_keys"] > 5 * found["output_nmse_from_values"]
    assert found["logit_noise"] > 1
    free = [cure["output_nmse"] for cure in found["cures"] if cure["added_bytes"] <= 0]
    assert min(free) < 0.7 * found["output_nmse"]
    best = found["cures"][0]
    assert "last 32" in best["cure"]
    assert best["output_nmse"] < found["output_nmse"] / 100
