"""The commands on each family, against transformers with the same codec in its cache."""

import json

import pytest
import tokenizers
import torch
import yaml
from conftest import FP8_ALONE
from exact_model import (
    IDS,
    WholeCache,
    attention_weights,
    described_layers,
    load_model,
    run_transformers,
)
from quantized_attention import Reference, Scheme, Side, fp8
from safetensors.torch import load_file
from tiny_models import FAMILIES, MIXED_FAMILIES, save_byte_tokenizer, save_tiny_model


class QuantizedCache(WholeCache):
    def __init__(self, model, side):
        super().__init__(model)
        self.side = side

    def update(self, *arguments):
        return tuple(map(self.side.stored, super().update(*arguments)))


@torch.no_grad()
def mean_kl(folder, ids, side):
    model = load_model(folder)

    def predictions(cache, length):
        steps = torch.tensor([ids]).split(length, 1)
        logits = [model(step, past_key_values=cache).logits[0] for step in steps]
        return torch.cat(logits).double().log_softmax(-1)

    exact = predictions(WholeCache(model), len(ids))
    lossy = predictions(QuantizedCache(model, side), 1 if side.last else len(ids))
    return float((exact.exp() * (exact - lossy)).sum(-1).mean())


def reading_bytes(name, folder, **changes):
    save_byte_tokenizer(save_tiny_model(name, folder, changes={"vocab_size": 256} | changes))
    return folder, tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("name", FAMILIES)
def test_attention_metrics(cli, ids_file, tmp_path, name, device):
    file = tmp_path / "out.safetensors"
    folder = save_tiny_model(name, tmp_path / "model")
    cli("capture", folder, "--token-ids", ids_file, "-o", file, "--device", device)
    result = cli.json("analyze", file, *FP8_ALONE, "--device", device)["results"][0]
    tensors = load_file(file)
    for layer, found in zip(described_layers(file), result["layers"], strict=True):
        cache = [tensors[f"layers.{layer['index']}.{side}"] for side in ("key", "value")]

        def attend(keys, values, layer=layer):
            weights = attention_weights(tensors, layer, keys, values)
            mixed = (keys if "mla" in layer else values).double()
            return weights, weights[..., :-1] @ mixed.repeat_interleave(6 // len(mixed), 0)

        (p, exact), (q, lossy) = attend(*cache), attend(*map(fp8, cache))
        kl = (torch.xlogy(p, p) - torch.xlogy(p, q)).sum(-1).mean(-1)
        nmse = (lossy - exact).square().sum((1, 2)) / exact.square().sum((1, 2))
        assert found["attention_kl"] == pytest.approx(kl.tolist(), rel=2e-3)
        assert found["output_nmse"] == pytest.approx(nmse.tolist(), rel=2e-3)
        assert len(found["key_nmse"]) == (1 if "mla" in layer else 2)


@pytest.mark.parametrize("name", [*FAMILIES, *MIXED_FAMILIES, "minimax-m2", "gpt-neox"])
def test_evaluate_and_tune(cli, ids_file, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model")
    common = [folder, "--token-ids", ids_file, "--device", device]
    presets = ["--preset", "none", *FP8_ALONE]
    none, lossy = cli.json("evaluate", *common, "--tokens", 100, *presets)["results"]
    assert none["kl_mean"] == 0
    assert lossy["kl_mean"] == pytest.approx(mean_kl(folder, IDS[:100], Side(fp8)), rel=0.02)

    plan = tmp_path / "plan.yaml"
    cli("tune", *common, "--tokens", 64, "--bits", 9, "--trials", 12, "-o", plan)
    assert 2 < cli.json("resolve", folder, "--preset", plan)["bits_per_value"] <= 9


@pytest.mark.parametrize(
    "name", ["gemma4", "gemma4-moe", "llama4", "nemotron-h-latent", "qwen3.5-moe"]
)
def test_bfloat16_predicts_as_float32_does(cli, ids_file, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model", torch.bfloat16)
    flags = ["--token-ids", ids_file, *FP8_ALONE, "--dtype", "bfloat16", "--device", device]
    (result,) = cli.json("evaluate", folder, *flags)["results"]
    logits = run_transformers(folder, IDS).logits[0]
    expected = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(IDS[1:])).exp()
    assert result["baseline_perplexity"] == pytest.approx(float(expected), rel=0.03)


@pytest.mark.parametrize("name", ["deepseek-v3", "gemma2", "gpt-oss"])
def test_kept_tokens_are_read_as_in_decoding(cli, ids_file, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model")
    kept = [*FP8_ALONE, "--keep-first", 2, "--keep-last", 5, "--tokens", 60]
    result = cli.json("evaluate", folder, "--token-ids", ids_file, *kept, "--device", device)
    expected = mean_kl(folder, IDS[:60], Side(fp8, first=2, last=5))
    assert result["results"][0]["kl_mean"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", ["deepseek-v2", "gpt-oss", "phi3-long", *MIXED_FAMILIES])
def test_generation_is_transformers_greedy_one(cli, tmp_path, name, device):
    folder, tokenizer = reading_bytes(name, tmp_path / "model")
    grid = ["--lengths", 125, "--depths", "0,100", "--repeats", 1]
    report = cli.json("needle", folder, "--preset", "fp8", *grid, "--device", device)
    model = load_model(folder)
    for trial, answer in zip(report["trials"], report["baseline"]["answers"], strict=True):
        ids = tokenizer.encode(trial["prompt"]).ids
        for _ in range(10):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
        assert answer.replace("\ufffd", "") == tokenizer.decode(ids[-10:]).replace("\ufffd", "")


@pytest.mark.parametrize("name", ["gemma4", "nemotron-h", "llama4"])
def test_generation_reads_the_quantized_cache(cli, tmp_path, name, device):
    folder, tokenizer = reading_bytes(name, tmp_path / "model")
    grid = ["--lengths", 125, "--depths", "0,100", "--repeats", 1]
    kept = [*FP8_ALONE, "--keep-first", 2, "--keep-last", 5]
    report = cli.json("needle", folder, *kept, *grid, "--device", device)
    scheme = Scheme(*[Side(fp8, first=2, last=5)] * 2)
    prompt = tokenizer.encode(report["trials"][1]["prompt"]).ids
    expected = tokenizer.decode(Reference(folder).continuation(prompt, 10, scheme))
    assert report["results"][0]["answers"][1].replace("\ufffd", "") == expected.replace(
        "\ufffd", ""
    )


@pytest.mark.parametrize(
    ("name", "readers"),
    [
        ("gemma4", {0: [], 1: [], 2: [4, 6], 3: [5, 7]}),
        ("nemotron-h", {1: [], 5: []}),
        ("qwen3-next", {1: [], 3: []}),
    ],
)
def test_a_trial_covers_every_layer_that_reads_the_cache(
    cli, sample_text, tmp_path, name, readers, device
):
    """With vLLM's rounding of the queries. Trials start at different layers, and run in batches."""
    # In a shorter context, a hybrid's cache is one of vLLM's blocks whatever its type.
    folder, tokenizer = reading_bytes(name, tmp_path / "model", max_position_embeddings=65536)
    goal = ["--bits", 12, "--candidate", "fp8", "--target", "vllm", "-o", tmp_path / "plan.yaml"]
    text = ["--text", sample_text, "--tokens", 200]
    report = cli.json("tune", folder, *text, *goal, "--device", device)
    ids = tokenizer.encode(sample_text.read_text()).ids[:200]
    reference = Reference(folder)
    assert {trial["layer"] for trial in report["sensitivities"]} == set(readers)
    for trial in report["sensitivities"]:
        scheme = Scheme(
            **{trial["side"]: Side(fp8)},
            layers=[trial["layer"], *readers[trial["layer"]]],
            queries=fp8 if trial["rounds_queries"] else None,
        )
        expected = float(reference.kl(ids, scheme).mean())
        assert trial["measured_kl"] == pytest.approx(expected, rel=0.02), trial
    assert max(null["kl"] for null in report["noise_floor"]) < 1e-7


@pytest.mark.parametrize("name", ["gemma4", "nemotron-h", "llama4"])
def test_calibration_fits_each_cache_once(cli, sample_text, tmp_path, name, device):
    folder, _ = reading_bytes(name, tmp_path / "model")
    common = [folder, "--text", sample_text, "--tokens", 200, "--device", device]
    cli("calibrate", *common, "--preset", "fp8_tensor", "-o", tmp_path / "scales.yaml")
    cli("capture", *common, "-o", tmp_path / "out.safetensors")
    tensors = load_file(tmp_path / "out.safetensors")
    for fitted in yaml.safe_load((tmp_path / "scales.yaml").read_text())["calibration"]:
        expected = {
            layer["index"]: float(tensors[f"layers.{layer['index']}.{fitted['side']}"].abs().max())
            for layer in described_layers(tmp_path / "out.safetensors")
        }
        found = {index: 448 * fit["scale"][0] for index, fit in fitted["layers"].items()}
        assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "side"),
    [
        *((name, "key") for name in ("glm4-moe", "phi3-long", "llama4", "gpt-neox", "gemma4-moe")),
        *((name, "value") for name in ("deepseek-v2", "deepseek-v3")),
    ],
)
def test_codecs_undo_each_kind_of_rope(cli, tmp_path, name, side, device):
    # One token repeated has one key in the first layer, so centring before RoPE leaves nothing.
    (tmp_path / "ids.json").write_text(json.dumps([7] * 200))
    preset = tmp_path / "centred.yaml"
    preset.write_text(f"kvlens: 1\n{side}: {{code: int, bits: 2, before_rope: true, centre: true}}")
    file = tmp_path / "out.safetensors"
    # Gemma 4's proportional RoPE is in its full layers.
    changes = {"layer_types": ["full_attention"] * 3} if name == "gemma4-moe" else {}
    folder = save_tiny_model(name, tmp_path / "model", changes=changes)
    cli("capture", folder, "--token-ids", tmp_path / "ids.json", "-o", file)
    result = cli.json("analyze", file, "--preset", preset, "--device", device)["results"][0]
    assert max(result["layers"][0][f"{side}_nmse"]) < 1e-8
