"""No command loses a file, and the options mean the same in every command."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from conftest import ROOT
from tiny_models import save_tiny_model

NOWHERE = "/proc/out"  # not even root can write there


@pytest.fixture(scope="module")
def untokenized(tmp_path_factory):
    return save_tiny_model("llama", tmp_path_factory.mktemp("untokenized"))


@pytest.fixture
def ids(tmp_path):
    (tmp_path / "ids.json").write_text(json.dumps([i * 7 % 50 for i in range(150)]))
    return tmp_path / "ids.json"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def writing_commands(model):
    return [
        ["capture", model, "--tokens", 16],
        ["calibrate", model, "--preset", "fp8_tensor", "--tokens", 16],
        ["tune", model, "--bits", 8],
        ["study", model, "--preset", "fp8", "--bits", 8],
        ["export", model / "config.json", "--preset", "fp8", "--to", "kvlens"],
        ["export", model / "config.json", "--preset", "fp8", "--to", "vllm"],
        ["export", model / "config.json", "--preset", "q8_0", "--to", "llama.cpp"],
        ["report", ROOT / "tests" / "formats" / "study-1.kvstudy"],
    ]


def test_no_command_replaces_a_models_file_or_an_unrelated_one(cli, model, tmp_path):
    (tmp_path / "notes.yaml").write_text("Dear diary,\n")
    before = contents(tmp_path)
    assert len(before) >= 4
    for command in writing_commands(model):
        for file in before:
            assert file.name in cli.refusal(*command, "-o", file)
    assert contents(tmp_path) == before


def test_an_output_that_cannot_be_written_fails_before_the_model_is_opened(cli, tmp_path):
    for command in writing_commands(tmp_path / "no-such-model")[:5]:
        assert cli.refusal(*command, "-o", NOWHERE).startswith(f"error: {NOWHERE}")


def test_another_file_in_the_place_of_the_fits_fails_before_the_model_is_opened(cli, tmp_path):
    image = tmp_path / "plan.yaml.fits"
    image.write_text("SIMPLE  = T")
    for command in (["tune", "--bits", 3], ["calibrate", "--preset", "lens3_graded"]):
        message = cli.refusal(*command, tmp_path / "no-such-model", "-o", tmp_path / "plan.yaml")
        assert message.startswith(f"error: {image}")
    assert image.read_text() == "SIMPLE  = T"


def test_an_input_is_never_the_output(cli, model, tmp_path):
    plan = tmp_path / "plan.yaml"
    cli("export", model, "--preset", "fp8_tensor", "--to", "kvlens", "-o", plan)
    before = plan.read_bytes()
    for command in [
        ["export", model, "--preset", plan, "--to", "vllm"],
        ["export", model, "--preset", plan, "--to", "kvlens"],
        ["calibrate", model, "--preset", plan],
        ["tune", model, "--bits", 8, "--candidate", plan],
        ["tune", model, "--bits", 8, "--pin", f"0={plan}"],
    ]:
        assert "plan.yaml" in cli.refusal(*command, "-o", plan)
    assert plan.read_bytes() == before
    cli("export", model, "--preset", "q4_0", "--to", "kvlens", "-o", plan)
    assert "q4_0" in plan.read_text()
    plan.chmod(0o444)
    assert "read-only" in cli.refusal(
        "export", model, "--preset", "fp8", "--to", "kvlens", "-o", plan
    )


def test_a_screenshot_replaces_only_a_picture(window, tmp_path):
    study = Path(shutil.copy(ROOT / "tests" / "formats" / "study-1.kvstudy", tmp_path))
    before = study.read_bytes()
    assert "not a PNG" in window.refusal(study, "--screenshot", study)
    assert study.read_bytes() == before
    (tmp_path / "shot.png").write_bytes(b"\x89PNG old")
    window(study, "--screenshot", tmp_path / "shot.png")
    assert (tmp_path / "shot.png").stat().st_size > 10_000


@pytest.mark.parametrize("form", [["--json"], [], ["--help"]])
def test_a_full_disk_under_stdout_is_a_failure(cli, untokenized, form):
    with open("/dev/full", "w") as full:
        command = [cli.path, "resolve", untokenized, "--preset", "fp8", *form]
        result = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert result.returncode == 1
    assert "stdout" in result.stderr


def is_mapped(process, file):
    return str(file) in Path(f"/proc/{process.pid}/maps").read_text()


@pytest.mark.parametrize("victim", ["capture", "weights"])
def test_a_file_cut_short_during_a_run_is_named(cli, model, sample_capture, tmp_path, victim):
    if victim == "capture":
        file = Path(shutil.copy(sample_capture, tmp_path))
        command = ["analyze", file, "--preset", "lens4", "--preset", "lens3", "--preset", "lens2"]
    else:
        file = model / "model.safetensors"
        command = ["tune", model, "--bits", "4", "-o", tmp_path / "plan.yaml"]
    with subprocess.Popen(
        [cli.path, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        if victim == "capture":
            while not is_mapped(process, file):
                time.sleep(0.001)
        else:
            assert "Most sensitive" in process.stderr.readline()  # the search has begun
        file.write_bytes(b"cut")
        message, output = process.stderr.read(), process.stdout.read()
    assert (process.returncode, output) == (2, "")
    assert f"{file}: another program changed or truncated this file" in message
    assert not (tmp_path / "plan.yaml").exists()


def test_study_tunes_on_token_ids_with_no_tokenizer(cli, untokenized, ids, tmp_path):
    search = [untokenized, "--token-ids", ids, "--bits", 4.5, "--trials", 1]
    tuned = cli.json("tune", *search, "-o", tmp_path / "plan.yaml")
    studied = cli.json("study", *search, "-o", tmp_path / "a.kvstudy")
    (result,) = studied["results"]
    assert result["served_cache_bytes"] == tuned["cache_bytes"]
    assert tuned["bits_per_value"] <= 4.5


def test_study_tunes_with_the_ignore_list_and_kept_tokens(cli, untokenized, ids, tmp_path):
    search = [untokenized, "--token-ids", ids, "--bits", 12, "--ignore", 0, "--keep-last", 8]
    cli("tune", *search, "--trials", 1, "-o", tmp_path / "tuned.yaml")
    cli("study", *search, "--trials", 1, "-o", tmp_path / "a.kvstudy")
    plan = yaml.safe_load((tmp_path / "tuned.yaml").read_text())
    assert (plan["ignore"], plan["keep"]["last"]) == ([0], 8)
    tuned = cli.json("resolve", untokenized, "--preset", tmp_path / "tuned.yaml", "--context", 150)
    studied = cli.json("report", tmp_path / "a.kvstudy", "-o", tmp_path / "a.html")["results"]
    assert studied[0]["bits_per_value"] == tuned["bits_per_value"]


def test_study_takes_the_options_of_tune_and_needle(cli, model, tmp_path):
    search = ["--bits", 12, "--candidate", "q8_0", "--pin", "0-3=q4_0", "--trials", 1]
    needles = ["--needle", "--lengths", 200, "--depths", "10,90", "--repeats", 2]
    study = cli.json(
        "study", model, "--tokens", 32, *search, *needles, "-o", tmp_path / "a.kvstudy"
    )
    assert 4.5 < study["results"][0]["bits_per_value"] <= (4.5 + 16) / 2
    cli("report", tmp_path / "a.kvstudy", "-o", tmp_path / "a.html")
    assert " of 4 found" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("preset", "status"),
    [
        ("key: quanto2\nvalue: quanto2", 3),
        ("key: q8_0\nvalue: q8_0\nkeep: {last: 100}", 3),
        ("key: quanto2\nvalue: q8_0", 3),  # one side never ran
        ("key: q8_0\nvalue: q8_0\nkeep: {last: 50}", 0),
        ("key: none", 0),
    ],
)
def test_the_kl_limit_fails_if_a_codec_never_ran(cli, untokenized, ids, tmp_path, preset, status):
    (tmp_path / "plan.yaml").write_text(f"kvlens: 1\n{preset}\n")
    run = ["--token-ids", ids, "--tokens", 100, "--max-kl", 100]
    result = cli.attempt("evaluate", untokenized, "--preset", tmp_path / "plan.yaml", *run)
    assert result.returncode == status, result.stderr
    assert ("was not tested" in result.stderr) == (status == 3)


def test_counts_are_decimal_and_may_end_in_k(cli, untokenized, ids, tmp_path):
    capture = ["capture", untokenized, "--token-ids", ids, "-o", tmp_path / "a.safetensors"]
    assert cli.json(*capture, "--tokens", "010")["tokens"] == 10
    estimate = ["estimate", untokenized, "--preset", "fp8", "--gpu", "h100"]
    report = cli.json(*estimate, "--context", "32k", "--batch", "010")
    assert (report["context"], report["batch"]) == (32768, 10)
    assert "whole number" in cli.refusal(*estimate, "--context", "1.5k")
