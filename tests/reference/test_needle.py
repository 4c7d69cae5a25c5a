import re
from functools import partial

import pytest
import scipy.stats
import tokenizers
from quantized_attention import Reference, Scheme, Side, kivi2


def test_answers_are_transformers_greedy_ones_over_the_same_cache(cli, model, device):
    grid = ["--lengths", 125, "--depths", "0,100", "--repeats", 1]
    report = cli.json("needle", model, "--preset", "kivi2", *grid, "--device", device)
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    reference = Reference(model)
    kivi = Scheme(Side(partial(kivi2, over=2), group=32), Side(partial(kivi2, over=3), last=32))
    for score, scheme in ((report["baseline"], Scheme()), (report["results"][0], kivi)):
        for trial, answer in zip(report["trials"], score["answers"], strict=True):
            ids = tokenizer.encode(trial["prompt"]).ids
            assert len(ids) == 125
            expected = tokenizer.decode(reference.continuation(ids, 10, scheme))
            # Libraries differ in how many marks stand for a run of broken bytes.
            assert answer.replace("\ufffd", "") == expected.replace("\ufffd", "")
    assert report["baseline"]["answers"] != report["results"][0]["answers"]


def test_cells_that_the_baseline_fails_are_no_evidence(cli, model):
    report = cli.json("needle", model, "--preset", "none", "--lengths", "150,130")
    assert len(report["trials"]) == 60
    assert [cell["evidence"] for cell in report["results"][0]["cells"]] == [False] * 10
    assert "fails in 10 of 10 cells" in report["warnings"][0]
    assert "nothing was quantized" in report["results"][0]["warnings"][0]
    for trial in report["trials"]:
        place = trial["prompt"].index(trial["number"]) / len(trial["prompt"])
        assert place < 0.4 if trial["depth"] == 0 else place > 0.2
    assert "?0/6" in cli("needle", model, "--preset", "none", "--lengths", "150,130")


def test_a_real_model_finds_needles_until_its_cache_is_ruined(cli, hub_model):
    grid = ["--lengths", 96, "--depths", "0,50", "--repeats", 4]
    report = cli.json("needle", hub_model[0], "--preset", "q8_0", "--preset", "lloyd1", *grid)
    scores = {score["preset"]: score for score in (report["baseline"], *report["results"])}
    assert scores["baseline"]["found"] >= 6
    assert scores["q8_0"]["found"] >= 6
    assert scores["lloyd1"]["found"] <= 1
    for score in scores.values():
        for trial, answer, found in zip(
            report["trials"], score["answers"], score["found_by_trial"], strict=True
        ):
            assert found == (re.findall("[0-9]+", answer)[:1] == [trial["number"]])
    assert len(report["mcnemar"]) == 3
    for test in report["mcnemar"]:
        pairs = list(
            zip(
                *(scores[test[side]]["found_by_trial"] for side in ("first", "second")), strict=True
            )
        )
        wins, losses = pairs.count((True, False)), pairs.count((False, True))
        assert (test["only_first"], test["only_second"]) == (wins, losses)
        assert test["p"] == pytest.approx(
            scipy.stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
        )


def test_any_length_with_room_for_one_prompt_runs(cli, model):
    def lengths(tokens):
        report = cli.json(*command, tokens)
        return sorted({trial["length"] for trial in report["trials"]})

    command = ["needle", model, "--preset", "fp8", "--depths", 50, "--repeats", 2, "--tokens"]
    assert lengths(128) == [128]
    assert lengths(256) == [128, 256]
    for few in (1, 4, 50):
        message = cli.refusal(*command, few)
        assert f"a prompt of {few} tokens" in message
    least = int(re.search(r"the minimum length is (\d+)", message)[1])
    assert lengths(least) == [least]
    assert f"a prompt of {least - 1} tokens" in cli.refusal(*command, least - 1)


def test_a_calibration_that_saw_the_haystack_is_set_aside(cli, model, sample_text, tmp_path):
    def notes(text):
        (tmp_path / "text").write_text(text)
        grid = ["--lengths", 600, "--depths", 0, "--repeats", 1, "--text", tmp_path / "text"]
        report = cli.json("needle", model, "--preset", tmp_path / "p.yaml", *grid)
        return " ".join(report["results"][0]["calibration"])

    cli("calibrate", model, "--preset", "fp8_head", "--tokens", 1000, "-o", tmp_path / "p.yaml")
    sample, numbers = sample_text.read_text(), " ".join(map(str, range(100)))
    assert "was not used" in notes(sample[200:900])
    assert "% of the prompts' tokens overlap" in notes(numbers + sample[200:270])
    assert notes(numbers) == "Calibrated on the model-written sample text (1000 tokens)."


def test_a_grid_that_cannot_be_run_is_refused(cli, model):
    def refusal(*flags):
        return cli.refusal("needle", model, "--preset", "fp8", *flags)

    assert "maximum context of 2048" in refusal("--lengths", 4096)
    assert "too short for the needle" in refusal("--lengths", 50)
    assert "10000" in refusal("--lengths", "200,300", "--repeats", 5000)
    refusal("--depths", 101)
