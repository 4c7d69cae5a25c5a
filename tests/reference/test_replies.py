"""Batched replies, against transformers answering one prompt at a time."""

import json

import numpy as np
import pytest
import scipy.stats
import transformers
from chat_corpus import WEATHER, save_chat_template, short_chats, tool_chat, turn, write_lines
from conftest import SMOL
from exact_model import WholeCache, load_model
from served_chats import EXACT_PREFILL, Fp8Cache, greedy
from tiny_models import FAMILIES, MIXED_FAMILIES, save_byte_tokenizer, save_tiny_model


def check_replies(cli, folder, file, chats, flags, count=12):
    report = cli.json(
        "replies", folder, "--text", file, "--preset", "fp8", "--max-tokens", count, *flags
    )
    model, tokenizer = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    stops = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
    stops, agreeing = {tokenizer.eos_token_id, *np.ravel(stops).tolist()}, 0
    found = zip(report["baseline"]["replies"], report["results"][0]["replies"], strict=True)
    for chat, (own_exact, own) in zip(chats, found, strict=True):
        prompt = tokenizer.apply_chat_template(
            chat["messages"][:-1], add_generation_prompt=True, return_dict=False
        )
        exact = greedy(model, prompt, WholeCache(model), count, stops)
        lossy = greedy(model, prompt, Fp8Cache(model, "sglang" in flags), count, stops)

        def summary(ids):
            return (
                tokenizer.decode([one for one in ids if one not in stops]),
                len(ids),
                ids[-1] in stops,
            )

        assert (own_exact["text"], own_exact["tokens"], own_exact["ended"]) == summary(exact)
        differing = [
            at for at, pair in enumerate(zip(exact, lossy, strict=False)) if len(set(pair)) > 1
        ]
        expected = (*summary(lossy), min(differing, default=None))
        agreeing += (own["text"], own["tokens"], own["ended"], own["first_difference"]) == expected
    # A value on a rounding boundary may take either code, which can turn a close choice.
    assert agreeing >= len(chats) - len(chats) // 4
    return report


@pytest.mark.parametrize("name", ["gpt2", "gpt-neox", "mistral-window", *FAMILIES, *MIXED_FAMILIES])
def test_each_family_answers_prompts_of_many_lengths_in_one_batch(cli, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model", changes={"vocab_size": 256})
    save_byte_tokenizer(folder)
    save_chat_template(folder)
    chats = short_chats(4)
    file = write_lines(tmp_path / "a.jsonl", chats)
    check_replies(cli, folder, file, chats, ["--target", "none", "--device", device], 8)


@pytest.mark.parametrize("flags", [["--target", "none"], EXACT_PREFILL])
def test_replies_end_apart_and_are_counted_in_pairs(cli, chat_model, tmp_path, flags, device):
    chats = short_chats(16)
    stops = {"eos_token_id": list(range(0, 256, 24))}
    (chat_model / "generation_config.json").write_text(json.dumps(stops))
    file = write_lines(tmp_path / "a.jsonl", chats)
    report = check_replies(cli, chat_model, file, chats, [*flags, "--device", device], 24)
    exact, own = report["baseline"]["replies"], report["results"][0]
    ended = [(a["ended"], b["ended"]) for a, b in zip(exact, own["replies"], strict=True)]
    lost, gained = ended.count((True, False)), ended.count((False, True))
    assert 0 < sum(reply["ended"] for reply in exact) < len(chats)
    assert own["identical"] == sum(reply["first_difference"] is None for reply in own["replies"])
    assert own["no_longer_end"] == lost
    (test,) = report["mcnemar"]
    assert (test["outcome"], test["only_first"], test["only_second"]) == ("ends", lost, gained)
    assert test["p"] == pytest.approx(scipy.stats.binomtest(lost, max(lost + gained, 1)).pvalue)


@pytest.mark.parametrize("hub_model", [SMOL], indirect=True)
def test_a_real_models_tool_calls_are_judged(cli, hub_model, tmp_path):
    """This model's template leaves tools out, so examples teach it the call."""

    def chat(city):
        turns = []
        for known in ("Oslo", "Lima", "Cairo"):
            call = f'{{"name": "get_weather", "arguments": {{"city": "{known}"}}}}'
            turns += [turn("user", f"Weather in {known}?"), turn("assistant", call)]
        return {"tools": [WEATHER], "messages": [*turns, turn("user", f"Weather in {city}?")]}

    cities = ["Paris", "Tokyo", "Madrid", "Berlin"]
    file = write_lines(tmp_path / "a.jsonl", map(chat, cities))
    presets = ["--preset", "q8_0", "--preset", "int4_tensor"]
    report = cli.json("replies", SMOL, "--text", file, *presets, "--max-tokens", 32)
    calls = [reply["tool_calls"] for reply in report["baseline"]["replies"]]
    assert calls == [[f'get_weather {{"city":"{city}"}}'] for city in cities]
    mild, harsh = report["results"]
    assert (mild["identical"], mild["valid_tool_calls"], mild["equal_tool_calls"]) == (4, 4, 4)
    assert harsh["equal_tool_calls"] <= harsh["valid_tool_calls"] < 4


def test_a_plain_text_is_continued_and_differences_are_marked(cli, model):
    flags = ["--preset", "q4_0", "--prompts", 3, "--max-tokens", 16, "--details"]
    said = cli("replies", model, *flags)
    assert "continues passages" in said
    assert said.count("⟦") == said.count("  q4_0: Differs at token") > 0


def test_prompts_that_leave_no_room_are_skipped_or_refused(cli, chat_model, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [tool_chat("Oslo"), *short_chats(2)])
    flags = ["replies", chat_model, "--text", file, "--preset", "fp8", "--max-tokens", 8]
    report = cli.json(*flags, "--context", 128)
    assert [prompt["name"] for prompt in report["prompts"]] == ["a.jsonl:2", "a.jsonl:3"]
    assert "1 of the prompts had over 120 tokens" in report["warnings"][0]
    assert "every prompt has over 8 tokens" in cli.refusal(*flags, "--context", 16)
