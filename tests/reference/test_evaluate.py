import json
import re
from functools import partial

import numpy as np
import pytest
import scipy.stats
import tokenizers
import torch
from conftest import ROOT
from exact_model import IDS
from quantized_attention import Reference, Scheme, Side, fp8, int8_rows, kivi2, q4_0
from tiny_models import CONFIGS, edit_weights, save_tiny_model

FP8 = Scheme(Side(fp8), Side(fp8))


@pytest.fixture
def evaluate(cli, tmp_path):
    """Each preset's result with no engine. A preset with a colon is the text of a file."""

    def run(folder, *presets, ids=IDS, flags=()):
        (tmp_path / "ids.json").write_text(json.dumps(ids))
        arguments = ["--token-ids", tmp_path / "ids.json", "--target", "none", *flags]
        for index, preset in enumerate(presets):
            if ":" in str(preset):
                (tmp_path / f"{index}.yaml").write_text(f"kvlens: 1\n{preset}")
                preset = tmp_path / f"{index}.yaml"
            arguments += ["--preset", preset]
        return cli.json("evaluate", folder, *arguments)["results"]

    return run


def assert_same_kl(result, expected):
    """A value on a rounding boundary may take either code, which moves a few positions."""
    actual = torch.tensor(result["kl_by_position"])
    assert result["kl_mean"] == pytest.approx(float(expected.mean()), rel=0.02)
    assert ((actual - expected).abs() <= 0.02 * expected + 1e-7).float().mean() > 0.8


def change_weight(model, name, change):
    edit_weights(model, lambda tensors: change(tensors[name]))


# test_family_commands.py covers the other families.
@pytest.mark.parametrize(
    "name",
    [
        name
        for name in CONFIGS
        if re.match(r"(llama3?|mistral|qwen[23]|gpt2|gemma3|phi3)(?!-moe|-next)(-|$)", name)
    ],
)
def test_every_figure_matches_transformers(evaluate, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model")
    none, lossy = evaluate(folder, "none", "fp8", flags=["--device", device])
    reference = Reference(folder)
    exact, quantized = (reference.log_probabilities(IDS, scheme) for scheme in (None, FP8))
    kl = reference.kl(IDS, FP8)

    def perplexity(rows):
        return float(torch.nn.functional.nll_loss(rows[:-1], torch.tensor(IDS[1:])).exp())

    assert (none["kl_max"], none["top1_agreement"], none["quantized_values"]) == (0, 1, 0)
    assert (
        none["perplexity"]
        == lossy["baseline_perplexity"]
        == pytest.approx(perplexity(exact), rel=1e-5)
    )
    assert_same_kl(lossy, kl)
    assert lossy["perplexity"] == pytest.approx(perplexity(quantized), rel=2e-3)
    agreement = float((exact.argmax(1) == quantized.argmax(1)).float().mean())
    assert lossy["top1_agreement"] == pytest.approx(agreement, abs=0.01)
    own = np.array(lossy["kl_by_position"])
    assert (lossy["kl_p99"], lossy["kl_max"]) == pytest.approx((np.quantile(own, 0.99), own.max()))


def test_real_models_match_transformers(cli, hub_model, device):
    name, folder = hub_model
    text = (ROOT / "resources" / "anthology.txt").read_text()
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert len(ids) > 8192
    presets = ["--preset", "q4_0_unrotated", "--preset", "fp8", "--target", "none"]
    arguments = ["evaluate", name, *presets, "--tokens", 256, "--device", device]
    reference = Reference(folder)
    # A value that float32's noise rounds the other way changes every later layer's rounding. So two
    # right programs agree closely on one quantized layer, but not on all of them.
    for ignored, layers, tolerance in (("0-2,4--1", [3], 0.02), ("", None, 0.2)):
        results = cli.json(*arguments, "--ignore", ignored)["results"]
        for result, codec in zip(results, (q4_0, fp8), strict=True):
            expected = reference.kl(ids[:256], Scheme(Side(codec), Side(codec), layers)).mean()
            assert result["kl_mean"] == pytest.approx(float(expected), rel=tolerance)


KIVI_KEYS, KIVI_VALUES = partial(kivi2, over=2), partial(kivi2, over=3)
DECODING = {
    "kept at both ends, over two pieces": (
        "llama3-rope",
        540,
        "base: fp8\nkeep: {first: 3, last: 20}",
        Scheme(Side(fp8, 3, 20), Side(fp8, 3, 20)),
    ),
    "groups and a delay": (
        "llama3-rope",
        150,
        "base: kivi2\nkeep: {first: 5}",
        Scheme(Side(KIVI_KEYS, 5, 0, 32), Side(KIVI_VALUES, 5, 32)),
    ),
    "batches in a window": (
        "qwen2-windows",
        150,
        "key: {base: fp8, batch: 16}\nvalue: {base: fp8, batch: 48}\nkeep: {last: 7}\nignore: [0]",
        Scheme(Side(fp8, 0, 7, 16), Side(fp8, 0, 7, 48), layers=[1, 2]),
    ),
    "a shared cache, over two pieces": (
        "gemma4",
        530,
        "key: {base: fp8, batch: 16}\nvalue: fp8\nkeep: {first: 3, last: 9}",
        Scheme(Side(fp8, 3, 9, 16), Side(fp8, 3, 9)),
    ),
    "a shared cache in 8-bit arithmetic": (
        "gemma4",
        60,
        "value: fp8\nkeep: {last: 9}\nattention: {queries: int8}\nignore: [0, 1, 2]",
        Scheme(value=Side(fp8, 0, 9), queries=int8_rows, layers=[3, 5, 7]),
    ),
    "chunks": (
        "llama4",
        100,
        "key: {base: fp8, batch: 16}\nvalue: fp8\nkeep: {first: 3, last: 9}",
        Scheme(Side(fp8, 3, 9, 16), Side(fp8, 3, 9)),
    ),
    "a hybrid": ("qwen3.5", 80, "base: fp8\nkeep: {last: 9}", Scheme(*[Side(fp8, 0, 9)] * 2)),
    "8-bit arithmetic": (
        "gpt2",
        100,
        "value: fp8\nkeep: {last: 9}\nattention: {queries: int8, probabilities: int8}",
        Scheme(value=Side(fp8, 0, 9), operands=int8_rows),
    ),
}


@pytest.mark.parametrize("case", DECODING)
def test_one_pass_equals_decoding_token_by_token(evaluate, tmp_path, case, device):
    name, tokens, preset, scheme = DECODING[case]
    folder = save_tiny_model(name, tmp_path / "model")
    (result,) = evaluate(folder, preset, ids=IDS[:tokens], flags=["--device", device])
    expected = Reference(folder).kl(IDS[:tokens], scheme, token_by_token=True)
    assert_same_kl(result, expected)
    # On a CPU, 16 bits take the path that a GPU takes.
    flags = ["--device", device, "--dtype", "float16"]
    (narrow,) = evaluate(folder, preset, ids=IDS[:tokens], flags=flags)
    assert narrow["kl_mean"] == pytest.approx(float(expected.mean()), rel=0.25)


def test_a_long_text_is_read_in_windows(evaluate, tmp_path):
    folder = save_tiny_model("gpt2", tmp_path / "model")
    (whole,) = evaluate(folder, "fp8", ids=IDS + IDS)
    parts = [evaluate(folder, "fp8", ids=ids)[0] for ids in (IDS + IDS[:100], IDS[100:])]
    assert whole["kl_by_position"] == parts[0]["kl_by_position"] + parts[1]["kl_by_position"]
    assert whole["quantized_values"] == 1200 * 3 * 2 * 60
    losses = [np.log(part["perplexity"]) for part in parts]
    assert np.log(whole["perplexity"]) == pytest.approx(np.average(losses, weights=[699, 499]))


def test_a_preset_gives_the_same_figures_in_any_company(evaluate, model, device):
    flags = ["--device", device]
    assert (
        evaluate(model, "lens3", flags=flags) == evaluate(model, "q4_0", "lens3", flags=flags)[1:]
    )


def test_the_interval_is_scipys_bootstrap_over_blocks(evaluate, model):
    (result,) = evaluate(model, "q4_0", ids=IDS[:576])
    blocks = np.reshape(result["kl_by_position"], (-1, 32)).mean(1)
    low, high = scipy.stats.bootstrap(
        [blocks], np.mean, method="percentile", rng=0
    ).confidence_interval
    assert result["kl_interval"] == pytest.approx([low, high], abs=0.05 * (high - low))


def test_attention_reads_the_quantized_cache(evaluate, model, device):
    none, two_bits, kept = evaluate(
        model,
        "none",
        "key: int2_minmax\nvalue: int2_minmax\nignore: [3]",
        "key: int2_minmax\nkeep: {last: 256}",
        ids=IDS[:256],
        flags=["--device", device],
    )
    assert none["kl_mean"] == kept["kl_mean"] == 0 < two_bits["kl_mean"]
    counts = [layer["quantized_values"] for layer in two_bits["layers"]]
    assert counts == [0 if layer == 3 else 256 * 2 * 2 * 32 for layer in range(8)]
    assert "nothing was quantized: keep.first and keep.last cover" in kept["warnings"][0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_runs_are_near_float32(evaluate, model, dtype, device):
    (wide,) = evaluate(model, "kivi2")
    none, narrow = evaluate(model, "none", "kivi2", flags=["--dtype", dtype, "--device", device])
    assert none["kl_max"] == 0
    assert narrow["kl_mean"] == pytest.approx(wide["kl_mean"], rel=0.2)


def test_a_window_that_drops_tokens_while_they_are_kept_quantizes_nothing(evaluate, tmp_path):
    folder = save_tiny_model("mistral-window", tmp_path / "model")
    (result,) = evaluate(folder, "base: fp8\nkeep: {last: 50}")
    assert result["quantized_values"] == 0
    assert result["kl_max"] < 1e-7
    assert "nothing was quantized" in " ".join(result["warnings"])


def test_a_lossy_plan_that_changes_nothing_is_an_error(cli, model):
    change_weight(model, "model.layers.2.self_attn.o_proj.weight", torch.Tensor.zero_)
    result = cli.attempt(
        "evaluate", model, "--preset", "q4_0", "--ignore", "0-1,3-7", "--tokens", 64
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "8192 values were quantized, but no prediction changed" in result.stderr


def test_an_overflow_is_named_and_passes_every_limit(cli, model, device):
    change_weight(model, "model.layers.4.self_attn.v_proj.weight", lambda w: w[40].mul_(1e7))
    flags = ["--tokens", 64, "--max-kl", 1e9, "--json", "--device", device]
    result = cli.attempt("evaluate", model, "--preset", "turboquant_4bit_nc", *flags)
    assert result.returncode == 3
    assert json.loads(result.stdout)["results"][0]["kl_mean"] is None
    assert "Overflow in layer 4, KV head 1: the value of token" in result.stderr


def test_a_limit_sets_the_exit_code(cli, model):
    arguments = ["evaluate", model, "--preset", "none", "--preset", "q4_0", "--tokens", 64]
    kl = cli.json(*arguments)["results"][1]["kl_mean"]
    assert "model-written" in cli(*arguments, "--max-kl", kl * 1.01)
    over = cli.attempt(*arguments, "--max-kl", kl * 0.99)
    assert over.returncode == 3
    assert "q4_0 has" in over.stderr
    assert "none has" not in over.stderr
    assert "mean KL" in over.stdout
    for bad in ("nan", "-1", "inf", "0,5"):
        cli.refusal(*arguments, f"--max-kl={bad}")


def test_no_codec_is_judged_on_the_tokens_that_it_was_fitted_on(
    cli, evaluate, model, sample_text, tmp_path
):
    def fit_of(preset, *flags):
        (result,) = cli.json("evaluate", model, "--preset", preset, *flags)["results"]
        return result["judged_from"], " ".join(result["calibration"])

    assert fit_of("lens4", "--tokens", 99) == (
        0,
        "Calibrated on the model-written anthology (2048 tokens).",
    )
    own = fit_of("lens4", "--text", sample_text, "--tokens", 99)
    assert own == (0, "Calibrated on sample.txt (2048 tokens).")
    # With no tokens to spare, it takes the built-in text that this one does not repeat.
    (tmp_path / "start.txt").write_text(sample_text.read_text()[:200])
    assert "anthology" in fit_of("lens4", "--text", tmp_path / "start.txt")[1]
    saved = tmp_path / "saved.yaml"
    cli("calibrate", model, "--preset", "lens4", "--tokens", 100, "-o", saved)
    assert fit_of(saved, "--text", sample_text, "--tokens", 300)[0] == 100
    assert "was not used" in fit_of(saved, "--text", sample_text, "--tokens", 150)[1]

    (model / "tokenizer.json").unlink()
    (result,) = evaluate(model, "lens4")
    assert result["judged_from"] == 300
    assert result["kl_mean"] == pytest.approx(np.mean(result["kl_by_position"][300:]))


def random_ids(count, seed):
    return torch.randint(256, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


@pytest.mark.parametrize("only_prefix_digests", [False, True])
def test_the_calibration_text_is_left_out_wherever_it_lies(
    cli, evaluate, model, tmp_path, only_prefix_digests
):
    fitted, other = random_ids(128, 1), random_ids(400, 2)
    ids, capture, saved = (tmp_path / name for name in ("fitted.json", "c.safetensors", "p.yaml"))
    ids.write_text(json.dumps(fitted))
    cli("capture", model, "--token-ids", ids, "-o", capture)
    cli("calibrate", capture, "--preset", "int4_head", "-o", saved)
    if only_prefix_digests:
        text, count = re.subn(r', ngrams: !!binary "[^"]*"', "", saved.read_text())
        assert count == 2
        saved.write_text(text)

    for ids, left_out, flags in (
        ([7, *fitted, *other], range(129), []),
        (other[:200] + fitted + other[200:], range(200, 328), []),
        (other + fitted, range(400, 528), ["--context", 150]),
        (fitted + other + fitted, [*range(128), *range(528, 656)], []),
        (other + fitted[40:60], [], []),
    ):
        (result,) = evaluate(model, saved, ids=ids, flags=flags)
        judged = np.setdiff1d(range(len(ids)), left_out)
        assert result["judged_from"] == judged[0]
        assert result["kl_mean"] == pytest.approx(np.array(result["kl_by_position"])[judged].mean())
        assert len(result["calibration"]) == (2 if left_out else 1)
    assert "was not used" in evaluate(model, saved, ids=fitted[25:110])[0]["calibration"][0]


def test_the_built_in_calibration_text_is_never_one_that_the_text_quotes(
    cli, model, sample_text, tmp_path
):
    (tmp_path / "quote").write_text("As it was said: " + sample_text.read_text()[300:500])
    report = cli.json("evaluate", model, "--preset", "lens4", "--text", tmp_path / "quote")
    assert "anthology" in report["results"][0]["calibration"][0]


def test_ids_that_repeat_what_they_calibrate_get_a_warning(evaluate, model):
    (model / "tokenizer.json").unlink()
    (result,) = evaluate(model, "lens4", ids=IDS[:50] * 6)
    assert result["judged_from"] == 150
    assert "repeats the tokens" in result["warnings"][0]


def test_what_cannot_be_evaluated_is_refused(cli, model, sample_capture):
    def refusal(*flags, given=model):
        return cli.refusal("evaluate", given, "--preset", "fp8", *flags)

    assert "holds no weights" in refusal(given=sample_capture)
    assert "at least two tokens" in refusal("--tokens", 1)
    assert "maximum context of 2048" in refusal("--context", 4096)
    edit_weights(model, lambda tensors: tensors.pop("lm_head.weight"))
    assert "no tensor lm_head.weight" in refusal()
