"""`advise`, held to the commands that measure, estimate and export one plan."""

import json

import gguf
import pytest
import torch
import yaml
from chat_corpus import ANTHOLOGY, short_chats, write_lines
from exact_model import load_model
from gguf_models import gguf_parts, write_gguf

SMALL_GPU = ["--vram", 1, "--context", 512]


@pytest.fixture
def chats(tmp_path):
    return write_lines(tmp_path / "chats.jsonl", short_chats(80))


def test_the_written_config_is_the_recommended_plan_and_meets_the_goal(
    cli, chat_model, chats, tmp_path, device
):
    deployment = ["--target", "vllm", *SMALL_GPU]
    files = [tmp_path / name for name in ("serve.yaml", "report.html", "advice.kvstudy")]
    outputs = ["-o", files[0], "--report", files[1], "--study", files[2]]
    goal = ["--capacity", 1.5, "--text", chats, "--tokens", 600, "--device", device]
    advice = cli.json("advise", chat_model, *deployment, *goal, *outputs)
    best, today = advice["recommended"], advice["today"]
    assert best["sequences"] >= 1.5 * today["sequences"]
    assert (advice["scored_tokens"], today["kl_mean"]) == (600, 0)
    # With room to spare, the search leaves the worst layers unquantized.
    everything = [best, *advice["alternatives"]]
    (tuned,) = (one for one in everything if "yaml" in one)
    stock = next(one for one in everything if tuned["preset"].startswith(one["preset"] + "_skip"))
    assert tuned["meets_goal"]
    assert tuned["kl_mean"] < stock["kl_mean"]

    presets = ["--preset", files[0], "--preset", "none"]
    estimates = cli.json("estimate", chat_model, *presets, *deployment)["results"]
    assert [one["fit"]["sequences"] for one in estimates] == [
        best["sequences"],
        today["sequences"],
    ]
    skipped = yaml.safe_load(files[0].read_text()).get("kv-cache-dtype-skip-layers", [])
    assert skipped == best["ignore"]

    page = files[1].read_text()
    order = [page.index(words) for words in ("Serve ", "The goal is", "kv-cache-dtype", "evidence")]
    assert order == sorted(order)
    assert ANTHOLOGY.read_text().split("\n")[0][:30] not in page
    cli("report", files[2], "-o", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text() == page


def test_a_kl_limit_gives_the_most_capacity_within_it(cli, chat_model, chats):
    flags = ["advise", chat_model, *SMALL_GPU, "--text", chats, "--tokens", 600]
    fp8 = next(one for one in cli.json(*flags)["alternatives"] if one["preset"] == "fp8")
    limit = 0.8 * fp8["kl_mean"]
    advice = cli.json(*flags, "--max-kl", limit)
    within = [one for one in advice["alternatives"] if one["kl_interval"][1] <= limit]
    assert advice["recommended"]["kl_interval"][1] <= limit
    assert advice["recommended"]["tokens"] >= max(one["tokens"] for one in within)
    assert advice["recommended"]["tokens"] > advice["today"]["tokens"]


def test_an_existing_config_is_today_and_keeps_its_other_settings(cli, chat_model, tmp_path):
    config = tmp_path / "serve.yaml"
    config.write_text("# ours\nport: 8001\nmax-model-len: 512\nkv-cache-dtype: fp8\n")
    flags = ["--preset", config, "--vram", 1, "--tokens", 256, "-o", config]
    advice = cli.json("advise", chat_model, *flags, "--capacity", 1.5)
    assert (advice["deployment"]["context"], advice["today"]["bits_per_value"]) == (512, 8)
    assert advice["recommended"]["bits_per_value"] <= 8 / 1.5
    assert config.read_text().startswith("# ours\nport: 8001\n")
    assert yaml.safe_load(config.read_text())["kv-cache-dtype"] != "fp8"


def test_when_nothing_meets_the_goal_nothing_is_written(cli, chat_model, tmp_path):
    flags = [*SMALL_GPU, "--capacity", 20, "--tokens", 128, "-o", tmp_path / "serve.yaml"]
    result = cli.attempt("advise", chat_model, *flags, "--json")
    advice = json.loads(result.stdout)
    assert (result.returncode, advice["recommended"]) == (3, None)
    assert advice["nearest"]["sequences"] == max(one["sequences"] for one in advice["alternatives"])
    assert not (tmp_path / "serve.yaml").exists()


def test_a_bad_question_fails_before_the_model_runs(cli, chat_model, tmp_path):
    assert "choose the one" in cli.refusal("advise", chat_model, "--target", "none")
    assert "longer than the model's" in cli.refusal("advise", chat_model, "--context", "1M")
    assert "missing" in cli.refusal("advise", chat_model, "-o", tmp_path / "missing/a.yaml")
    for other in ("--study", "-o"):
        same = ["--report", tmp_path / "a", other, f"{tmp_path}/./a"]
        assert "two outputs have this name" in cli.refusal("advise", chat_model, *same)
        assert not (tmp_path / "a").exists()


def test_a_gguf_gets_llama_cpps_types_and_the_context_that_fits(cli, chat_model, tmp_path):
    file = tmp_path / "tiny.gguf"
    write_gguf(file, "llama", *gguf_parts(chat_model, "llama"))
    flags = ["--vram", 0.01, "--weights-gib", 0.0075, "--tokens", 128]
    sizes = cli.json("estimate", file, "--preset", "none", *flags[:4])["results"][0]
    context = sizes["fit"]["longest_context"] + 256
    advice = cli.json("advise", file, *flags, "--context", context, "-o", tmp_path / "serve.sh")
    best = advice["recommended"]
    assert (advice["today"]["sequences"], best["preset"]) == (0, "q8_0")
    assert best["longest_context"] >= context > advice["today"]["longest_context"]
    assert "--cache-type-k q8_0" in (tmp_path / "serve.sh").read_text()


@torch.no_grad()
def test_the_yardsticks_are_the_kl_of_rounded_weights(cli, chat_model, tmp_path, device):
    ids = torch.randint(256, (40,), generator=torch.Generator().manual_seed(2)).tolist()
    (tmp_path / "ids.json").write_text(json.dumps(ids))
    flags = ["--token-ids", tmp_path / "ids.json", "--device", device]
    found = cli.json("advise", chat_model, *flags)["yardsticks"]

    def predictions(model):
        return model(torch.tensor([ids])).logits[0].double().log_softmax(-1)

    exact = predictions(load_model(chat_model))

    def kl(model):
        return float((exact.exp() * (exact - predictions(model))).sum(-1).mean())

    for name, kind in [("q8_0", "Q8_0"), ("q4_0", "Q4_0")]:
        model, kind = load_model(chat_model), gguf.GGMLQuantizationType[kind]
        for weight in model.model.layers.parameters():
            if weight.ndim == 2:
                weight.copy_(
                    torch.tensor(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))
                )
        assert found[f"{name}_weights"] == pytest.approx(kl(model), rel=0.02)
    # No two implementations round at all the same places.
    assert 0.3 < found["bfloat16"] / kl(load_model(chat_model).bfloat16()) < 3


def test_tune_says_when_its_result_is_a_stock_setting(cli, chat_model, tmp_path):
    flags = ["tune", chat_model, "--preset", "fp8", "--tokens", 64, "-o", tmp_path / "plan.yaml"]
    assert "is fp8, a stock setting of vLLM" in cli(*flags, "--bits", 8)
    assert not cli.json(*flags, "--bits", 10)["stock"]
