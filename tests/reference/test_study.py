"""Studies from the command line: against the other commands, safetensors and an HTML parser."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import time
from html.parser import HTMLParser

import pytest
import torch
import yaml
from safetensors import safe_open
from safetensors.torch import save_file
from tiny_models import edit_config

TOKEN = "hf_" + "Qz" * 17


def results_in(study):
    with safe_open(study, "pt") as file:
        content = json.loads(file.get_tensor("study.json").numpy().tobytes())
        return content, file.get_tensor("study.numbers")


def test_a_study_holds_what_analyze_gives(cli, model, sample_text, tmp_path, device):
    study = tmp_path / "a.kvstudy"
    choice = ["--preset", "q4_0", "--preset", "fp8_head", "--device", device]
    reading = ["--text", sample_text, "--tokens", 96]
    summary = cli.json("study", model, *choice, *reading, "-o", study)
    content, numbers = results_in(study)
    assert content["origin"]["text"] == sample_text.read_text()

    analyzed = cli.json("analyze", study, *choice)["results"]
    for saved, fresh in zip(content["results"]["errors"], analyzed, strict=True):
        first, count = saved["layers"][5]["output_nmse"]
        assert numbers[first : first + count].tolist() == fresh["layers"][5]["output_nmse"]
    assert summary["results"][0]["kl_mean"] > 0


def test_its_quality_is_evaluates(cli, model, tmp_path):
    (tmp_path / "text").write_text("Some words of our own, for both commands to read.")
    shared = [model, "--preset", "q4_0", "--text", tmp_path / "text"]
    [saved] = cli.json("study", *shared, "-o", tmp_path / "a.kvstudy")["results"]
    assert saved["kl_mean"] == cli.json("evaluate", *shared)["results"][0]["kl_mean"]


def test_the_window_opens_one_with_the_model_gone(cli, window, model, tmp_path, device):
    study, picture = tmp_path / "a.kvstudy", tmp_path / "a.png"
    work = ["--preset", "fp8", "--tokens", 48, "--results-only", "--device", device]
    cli("study", model, *work, "-o", study)
    model.rename(tmp_path / "gone")
    arguments = [study, "--view", "quality", "--device", "cpu", "--screenshot", picture]
    result = window.attempt(*arguments, QT_QPA_PLATFORM="offscreen")
    assert (result.returncode, picture.exists()) == (0, True), result.stderr
    assert "only results" in cli.refusal("analyze", study, "--preset", "fp8")
    assert len(cli.json("resolve", study, "--preset", "fp8")["layers"]) == 8


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.parts = []
        self.feed(text)

    def handle_starttag(self, tag, _attributes):
        self.parts.append([tag, ""])

    def handle_data(self, data):
        self.parts[-1][1] += data


def test_the_reports_yaml_is_the_exports(cli, sample_capture, tmp_path):
    preset = tmp_path / "p.yaml"
    preset.write_text("kvlens: 1\nname: <b>&amp;\nbase: fp8\nignore: [3]\n")
    cli("study", sample_capture, "--preset", preset, "-o", tmp_path / "a.kvstudy")
    cli("report", tmp_path / "a.kvstudy", "-o", tmp_path / "a.html")
    cli("export", sample_capture, "--preset", preset, "--to", "vllm", "-o", tmp_path / "v.yaml")
    parts = Page((tmp_path / "a.html").read_text().split("\n", 1)[1]).parts
    ours, engines, *_ = [yaml.safe_load(text) for tag, text in parts if tag == "pre"]
    assert ours == yaml.safe_load(preset.read_text())
    assert engines == yaml.safe_load((tmp_path / "v.yaml").read_text())
    assert "b" not in [tag for tag, _ in parts]


def test_a_report_names_an_edited_built_in_as_edited(cli, sample_capture, tmp_path):
    study, page = tmp_path / "a.kvstudy", tmp_path / "a.html"
    cli("study", sample_capture, "--preset", "fp8", "--ignore", "0", "-o", study)
    cli("report", study, "-o", page)
    parts = Page(page.read_text().split("\n", 1)[1]).parts
    ours = next(yaml.safe_load(text) for tag, text in parts if tag == "pre")
    assert (ours["name"], ours["ignore"]) == ("fp8-edited", [0])
    assert "the ignore list is 0" in ours["description"]
    assert ["h2", "The chosen preset: A · fp8-edited\n"] in parts


def test_a_hub_token_reaches_no_study_report_or_log(cli, model, tmp_path):
    edit_config(model, lambda config: config.update(use_auth_token=TOKEN))
    (tmp_path / "serve.yaml").write_text(f"hf-token: {TOKEN}\nkv-cache-dtype: fp8\n")
    study, page = tmp_path / "a.kvstudy", tmp_path / "a.html"
    cli("study", model, "--preset", tmp_path / "serve.yaml", "--tokens", 16, "-o", study)
    cli("report", study, "-o", page)
    assert TOKEN.encode() not in study.read_bytes() + page.read_bytes()
    refusal = cli.refusal(
        "resolve", "x:my-own-secret@y", "--preset", "fp8", HF_TOKEN="my-own-secret"
    )
    assert "my-own-secret" not in refusal


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_save_that_is_cut_short_leaves_the_old_file(cli, sample_capture, tmp_path, stop):
    side = torch.ones(8, 16384, 512, dtype=torch.bfloat16)
    save_file({"layers.0.key": side, "layers.0.value": side.clone()}, tmp_path / "c.safetensors")
    (tmp_path / "out").mkdir()
    study = tmp_path / "out" / "a.kvstudy"
    cli("study", sample_capture, "--preset", "none", "--results-only", "-o", study)
    old = study.read_bytes()
    command = [cli.path, "study", tmp_path / "c.safetensors", "--preset", "none", "-o", study]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while len(os.listdir(study.parent)) == 1 and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(stop)
    assert process.returncode == -stop
    assert study.read_bytes() == old
    assert stop == signal.SIGKILL or os.listdir(study.parent) == ["a.kvstudy"]


def test_a_terminal_gets_a_bar_and_no_files_control_codes(cli, sample_capture, tmp_path):
    preset = tmp_path / "\x1b[2Jname.yaml"
    preset.write_text("kvlens: 1\nkey: q4_0\nignore: [99]")
    ours, theirs = pty.openpty()
    command = [cli.path, "analyze", sample_capture, "--preset", preset]
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while block := os.read(ours, 65536):
                shown += block
    assert b"%  Measuring the error" in shown
    assert b"warning:  [2Jname: " in shown
    assert b"\x1b[2J" not in shown
