"""The command line's contract: fields, streams and exit codes."""

import json
import shutil
import subprocess

import pytest
import torch
import yaml
from safetensors.torch import save_file

LLAMA_8B = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    return tmp_path / "config.json"


def ignored(report):
    return [layer["index"] for layer in report["layers"] if not layer["quantized"]]


def test_resolve_needs_only_a_config(cli, config):
    report = cli.json("resolve", config, "--preset", "turboquant_4bit_nc")
    assert ignored(report) == [0, 1, 30, 31]
    assert report["layers"][2]["bytes_per_token"] == 8 * 134
    assert report["bytes_per_token"] == 8 * (28 * 134 + 4 * 512)
    assert 16 / report["bits_per_value"] == pytest.approx(2.82, abs=0.005)
    assert report["warnings"] == []


@pytest.mark.parametrize(
    ("flags", "layers"),
    [
        (["--ignore", "-1,3-4"], [3, 4, 31]),
        (["--ignore", "-1"], [31]),
        (["--ignore=-2--1"], [30, 31]),
        (["--ignore", ""], []),
        (["--ignore="], []),
    ],
)
def test_ignore_replaces_the_list(cli, config, flags, layers):
    report = cli.json("resolve", config, "--preset", "turboquant_4bit_nc", *flags)
    assert ignored(report) == layers
    assert "vLLM cannot serve" in report["warnings"][0]


def test_analyze_takes_several_presets(cli, sample_capture):
    report = cli.json(
        "analyze", "--preset", "none", "--preset", "turboquant_3bit_nc", sample_capture
    )
    none, lossy = report["results"]
    assert none["bits_per_value"] == 16
    assert "nothing was quantized" in none["warnings"][0]
    first, _, third = lossy["layers"][:3]
    assert (first["quantized"], first["quantized_tokens"], first["key_nmse"]) == (False, 0, [0] * 3)
    assert min(first["if_quantized"]["output_nmse"]) > 0
    assert (third["quantized_tokens"], len(third["attention_kl"])) == (256, 9)
    assert "measured on" in cli("analyze", sample_capture, "--preset", "fp8")


def test_an_overflow_is_null_and_named(cli, tmp_path, device):
    values = torch.rand(2, 16, 64).bfloat16()
    keys = values.clone()
    values[1, 9, 3] = -125000
    save_file({"layers.2.key": keys, "layers.2.value": values}, tmp_path / "c.safetensors")
    choice = ["--preset", "turboquant_4bit_nc", "--ignore", "", "--device", device]
    (result,) = cli.json("analyze", tmp_path / "c.safetensors", *choice)["results"]
    assert result["layers"][0]["value_nmse"][1] is None
    assert "layer 2, head 1, token 9" in result["warnings"][0]


def test_an_exported_preset_resolves_to_the_same_plan(cli, config, tmp_path):
    choice = ["--preset", "turboquant_k3v4_nc", "--ignore", r"0,-1,re:.*layers\.1\d{1,2}\."]
    cli("export", config, *choice, "--to", "kvlens", "-o", tmp_path / "2026.yaml")
    assert yaml.safe_load((tmp_path / "2026.yaml").read_text())["name"] == "2026"
    again = cli.json("resolve", config, "--preset", tmp_path / "2026.yaml")
    assert again["layers"] == cli.json("resolve", config, *choice)["layers"]


def test_export_to_vllm_holds_flags_and_nothing_else(cli, config, tmp_path):
    out = tmp_path / "serve.yaml"
    cli("export", config, "--preset", "fp8", "--ignore", "5-7", "--to", "vllm", "-o", out)
    assert yaml.safe_load(out.read_text()) == {
        "kv-cache-dtype": "fp8",
        "kv-cache-dtype-skip-layers": [5, 6, 7],
        "model": str(config.parent),
        "tensor-parallel-size": 1,
        "max-model-len": 8192,
        "gpu-memory-utilization": 0.9,
    }


KEPT_SETTINGS = r"""
nothing: null
blank:
words: ['null', "no", '007', !!str 5, 'a: b # c', "é\t\\", '', -x, http://a/b]
plain: [no, False, 007, 0x1F, 1.0e-3, .inf, 2026-01-02]
lines: |
  one
    two
empty: [[], {}]
first: &shared {a: 1, b: [{c: ~}]}
second: {<<: *shared, a: 2}
"""


def test_kept_settings_mean_the_same_to_pyyaml(cli, config, tmp_path):
    kept, out = yaml.safe_load(KEPT_SETTINGS), tmp_path / "out.yaml"
    out.write_text(KEPT_SETTINGS + "kv-cache-dtype: auto\n")
    cli("export", config, "--preset", "fp8", "--to", "vllm", "-o", out)
    assert yaml.safe_load(out.read_text()) == kept | {"kv-cache-dtype": "fp8"}

    out.write_text(
        "a_stage:\n a_modifiers:\n  GPTQModifier:" + KEPT_SETTINGS.replace("\n", "\n   ")
    )
    cli("export", config, "--preset", "fp8_head", "--to", "llm-compressor", "-o", out)
    modifier = yaml.safe_load(out.read_text())["a_stage"]["a_modifiers"]["GPTQModifier"]
    assert modifier.pop("kv_cache_scheme")["strategy"] == "attn_head"
    assert modifier == kept


def test_a_refused_export_writes_nothing(cli, config, tmp_path):
    out = tmp_path / "serve.yaml"
    export = ["export", config, "--to", "vllm", "-o", out, "--preset"]
    assert "layers 1, 30, 31" in cli.refusal(*export, "turboquant_4bit_nc", "--ignore", "0")
    assert "--vllm-fork" in cli.refusal(*export, "turboquant_k8v4_spec_nc")
    assert not out.exists()
    cli(*export, "turboquant_k8v4_spec_nc", "--vllm-fork")
    assert yaml.safe_load(out.read_text())["kv-cache-dtype"] == "turboquant_k8v4_spec_nc"


def test_the_nearest_plan_is_measured_and_written_only_when_asked_for(
    cli, sample_capture, tmp_path
):
    export = ["export", sample_capture, "--preset", "lens4", "--to", "llama.cpp", "-o", tmp_path]
    refusal = cli.refusal(*export)
    assert list(tmp_path.iterdir()) == []
    assert "--cache-type-k q5_0 --cache-type-v q4_0" in cli.json(*export, "--nearest")["command"]
    (tmp_path / "near.yaml").write_text("kvlens: 1\ntarget: llama.cpp\nkey: q5_0\nvalue: q4_0")
    [near] = cli.json("analyze", sample_capture, "--preset", tmp_path / "near.yaml")["results"]
    errors = [error for layer in near["layers"] for error in layer["output_nmse"]]
    assert f"output error {sum(errors) / len(errors):#.3g}" in refusal


def test_an_export_to_stdout_adds_to_the_file_that_it_goes_to(cli, config, tmp_path):
    log = tmp_path / "log"
    log.write_text("before: 1\n")
    command = [cli.path, "export", config, "--preset", "fp8", "--to", "vllm", "-o", "/dev/stdout"]
    with log.open("a") as stream:
        subprocess.run(command, stdout=stream, check=True)
        stream.write("after: 2\n")
    lines = [line for line in log.read_text().splitlines() if not line.startswith("#")]
    assert (lines[0], lines[-1]) == ("before: 1", "after: 2")
    assert "kv-cache-dtype: fp8" in lines


def test_a_calibration_on_stdout_is_the_preset_alone(cli, sample_capture, tmp_path):
    command = [cli.path, "calibrate", sample_capture, "--preset", "fp8_tensor", "-o", "/dev/stdout"]
    with (tmp_path / "p.yaml").open("w") as stream:
        subprocess.run(command, stdout=stream, check=True)
    assert list(yaml.safe_load((tmp_path / "p.yaml").read_text()))[-1] == "calibration"


def test_the_window_tells_settings_from_a_capture_by_content(window, sample_capture, tmp_path):
    (tmp_path / "mine.yaml").write_text("kvlens: 1\nkey: q8_0")
    (tmp_path / "serve").write_text("kv-cache-dtype: fp8")
    shutil.copy(sample_capture, tmp_path / "capture")
    for name in ("mine.yaml", "serve", "capture"):
        picture = tmp_path / f"{name}.png"
        result = window.attempt(
            tmp_path / name, "--screenshot", picture, QT_QPA_PLATFORM="offscreen"
        )
        assert (result.returncode, picture.exists()) == (0, True), result.stderr


def test_an_output_never_replaces_its_input(cli, sample_capture, tmp_path):
    copy = shutil.copy(sample_capture, tmp_path)
    assert "overwrite" in cli.refusal(
        "export", copy, "--preset", "fp8", "--to", "kvlens", "-o", copy
    )


def test_bench_reports_each_operation(cli, device):
    presets = ["--preset", "turboquant_4bit_nc", "--preset", "none"]
    report = cli.json("bench", *presets, "--tokens", 64, "--device", device)
    served = [("attend", 1, 64), ("attend", 32, 16), ("attend", 1, 256)]
    served += [("append", 32, 1), ("prefill", 1, 64)]
    coded = [(op, 1, 64) for op in ("sweep", "encode", "decode")]
    rows = report["rows"]
    assert [(row["op"], row["batch"], row["tokens"]) for row in rows] == coded + 2 * served
    assert [row.get("fused") for row in rows[3:]] == 2 * [True, True, True, None, None]
    assert report["copy_gb_per_s"] > 0
    moved = [row["gb_per_s"] * row["microseconds"] * 1e3 / (8 * 64) for row in rows]
    assert moved[:5] == pytest.approx([32 * 512, 512 + 134, 512 + 134, 134, 8 * 134])


def test_bench_gives_its_default_presets_the_exact_tokens_too(cli):
    def attended_bytes(*flags):
        rows = cli.json("bench", "--tokens", 64, "--batch", 1, "--device", "cpu", *flags)["rows"]
        return sum(row["gb_per_s"] * row["microseconds"] for row in rows if row["op"] == "attend")

    assert attended_bytes("--keep-last", 48) > 1.2 * attended_bytes()


def test_bench_refuses_shapes_that_do_not_fit(cli):
    assert "use fewer --tokens" in cli.refusal("bench", "--tokens", 2**18, "--batch", 1024)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preset", "turboquant"], "no such built-in preset"),
        (["--preset", "fp8", "--ignore", "re:("], "--ignore: 're:(': invalid regex at character 1"),
        (["--preset", "fp8", "--context", "0"], "--context"),
        (["--preset", "fp8", "--preset", "none"], "--preset"),
        ([], "--preset is required"),
    ],
)
def test_bad_arguments_exit_with_2(cli, config, arguments, message):
    assert message in cli.refusal("resolve", config, *arguments)


def test_cuda_is_never_replaced_in_silence(cli, sample_capture):
    arguments = ["analyze", sample_capture, "--preset", "fp8", "--device", "cuda"]
    assert "--device cuda: " in cli.refusal(*arguments, CUDA_VISIBLE_DEVICES="")
