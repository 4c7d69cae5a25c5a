"""The servers' own parsers read what we export. tests/engines installs them."""

import argparse
import importlib
import re
import shlex
import shutil
import subprocess

import pytest
import yaml
from gguf_models import write_server_model
from tiny_models import save_tiny_model

VLLM_DTYPES = [
    "fp8",
    "fp8_e5m2",
    *(f"{code}_per_token_head" for code in ("int8", "fp8", "int4")),
    *(f"turboquant_{name}" for name in ("k8v4", "4bit_nc", "k3v4_nc", "3bit_nc")),
]


@pytest.fixture(scope="module")
def vllm_parser():
    pytest.importorskip("vllm")
    # Its defaults ask for a device.
    cpu = importlib.import_module("vllm.platforms.cpu").CpuPlatform()
    importlib.import_module("vllm.platforms").current_platform = cpu
    serve = importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
    parser = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser()
    serve.subparser_init(parser.add_subparsers())
    return parser


@pytest.mark.parametrize("dtype", VLLM_DTYPES)
def test_vllm_takes_the_file_and_the_command(vllm_parser, cli, tmp_path, dtype):
    model = save_tiny_model("llama-bytes", tmp_path / "model", changes={"head_dim": 64})
    file = tmp_path / "serve.yaml"
    file.write_text("no-enable-prefix-caching: true\nkv_cache_dtype: auto\nmax-model-len: 99\n")
    choice = ["--preset", dtype, "--ignore", "0-1,4,-2--1"]
    command = cli.json("export", model, *choice, "--to", "vllm", "-o", file)["command"]
    from_file = vllm_parser.parse_args(["serve", "MODEL", "--config", str(file)])
    for parsed in (from_file, vllm_parser.parse_args(shlex.split(command)[1:])):
        assert parsed.kv_cache_dtype == dtype
        assert parsed.kv_cache_dtype_skip_layers == ["0", "1", "4", "6", "7"]
    assert (from_file.enable_prefix_caching, from_file.max_model_len) == (False, 99)


def arguments_of(script, *more):
    """What `sh` hands the server, as a mock of that program prints it."""
    for program in ("vllm", "sglang"):
        mock = script.parent / program
        mock.write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
        mock.chmod(0o755)
    command = ["/bin/sh", script, *more]
    output = subprocess.check_output(command, env={"PATH": str(script.parent)}, text=True)
    return output.split("\0")[:-1]


SIZES = ["--context", 128, "--tensor-parallel", 2, "--memory-utilization", 0.8]


@pytest.mark.parametrize("name", ["new.yaml", "new.sh", "edited.sh", "compose.yml"])
def test_vllm_takes_the_sizes_and_the_cache_in_each_form(vllm_parser, cli, model, tmp_path, name):
    file = tmp_path / name
    if name == "edited.sh":
        file.write_text(
            f'KV=auto\nexec vllm serve {model} \\\n  -tp 1 --kv_cache_dtype="$KV" "$@"\n'
        )
    if name == "compose.yml":
        service = {"image": "vllm/vllm-openai", "command": [str(model), "--max-model-len", "auto"]}
        file.write_text(yaml.safe_dump({"services": {"llm": service}}))
    cli("export", model, "--preset", "fp8", "--ignore", "0,3", *SIZES, "--to", "vllm", "-o", file)
    if name == "compose.yml":
        arguments = ["serve", *yaml.safe_load(file.read_text())["services"]["llm"]["command"]]
    else:
        arguments = arguments_of(file) if name.endswith(".sh") else ["serve", "--config", str(file)]
    parsed = vllm_parser.parse_args(arguments)
    assert (parsed.model_tag or parsed.model) == str(model)
    assert (parsed.kv_cache_dtype, parsed.kv_cache_dtype_skip_layers) == ("fp8", ["0", "3"])
    sizes = (parsed.max_model_len, parsed.tensor_parallel_size, parsed.gpu_memory_utilization)
    assert sizes == (128, 2, 0.8)


def test_sglang_takes_an_edited_script(cli, model, tmp_path):
    pytest.importorskip("sglang")
    parser = argparse.ArgumentParser()
    importlib.import_module("sglang.srt.server_args").ServerArgs.add_cli_args(parser)
    file = tmp_path / "run.sh"
    file.write_text("sglang serve --model-path m --context-length 1k\n")
    cli("export", model, "--preset", "fp8", *SIZES, "--to", "sglang", "-o", file)
    parsed = parser.parse_args(arguments_of(file)[1:])
    assert parsed.kv_cache_dtype == "fp8_e4m3"
    assert (parsed.context_length, parsed.tp_size, parsed.mem_fraction_static) == (128, 2, 0.8)


def test_sglang_takes_the_file_and_loads_its_scales(cli, model, tmp_path):
    pytest.importorskip("sglang")
    server_args = importlib.import_module("sglang.srt.server_args")
    merging = importlib.import_module("sglang.srt.utils.server_args_config_parser")
    loading = importlib.import_module("sglang.srt.model_loader.weight_utils")
    preset, file = tmp_path / "p.yaml", tmp_path / "sglang.yaml"
    cli("calibrate", model, "--preset", "fp8_tensor", "-o", preset)
    choice = ["--preset", preset, "--tensor-parallel", 2, "--nearest"]
    cli("export", model, *choice, "--to", "sglang", "-o", file)

    parser = argparse.ArgumentParser()
    server_args.ServerArgs.add_cli_args(parser)
    arguments = ["--model-path", "MODEL", "--config", str(file)]
    parsed = parser.parse_args(
        merging.ConfigArgumentMerger(parser).merge_config_with_args(arguments)
    )
    assert (parsed.kv_cache_dtype, parsed.tp_size) == ("fp8_e4m3", 2)
    theirs = loading.kv_cache_scales_loader(parsed.quantization_param_path, 1, 2, 8, "llama")
    keys, values = (side["layers"] for side in yaml.safe_load(preset.read_text())["calibration"])
    ours = {layer: max(keys[layer]["scale"] + values[layer]["scale"]) for layer in range(8)}
    assert dict(theirs) == pytest.approx(ours)


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
@pytest.mark.parametrize(
    ("key", "value"),
    [("q8_0", "q4_0"), ("q5_1", "none"), ("iq4_nl", "q4_1"), ("q5_0_unrotated", "q8_0_unrotated")],
)
def test_llama_server_starts_with_the_planned_cache(cli, model, tmp_path, key, value):
    preset = tmp_path / "p.yaml"
    preset.write_text(f"kvlens: 1\nkey: {key}\nvalue: {value}")
    cli("export", model, "--preset", preset, "--to", "llama.cpp", "-o", tmp_path)
    log = subprocess.run(
        [
            "timeout",
            "3",
            "sh",
            tmp_path / "llama-server.sh",
            "-m",
            write_server_model(tmp_path / "m.gguf"),
            "--verbose",
            "--host",
            tmp_path / "s.sock",
        ],
        capture_output=True,
        text=True,
        check=False,
    ).stderr
    for side, name in (("k", key), ("v", value)):
        kind = name.removesuffix("_unrotated").replace("none", "f16")
        assert f"{side.upper()} ({kind})" in log
        assert f"attn_rot_{side} = {int(kind == name)}" in log


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
@pytest.mark.parametrize("given", ["-ctk q4_0 -fa off", "LLAMA_ARG_CACHE_TYPE_V=q4_0"])
def test_llama_server_starts_from_an_edited_script(cli, model, tmp_path, given):
    variable, flags = (given, "") if "=" in given else ("", given)
    script = tmp_path / "run.sh"
    script.write_text(
        f"{variable} timeout 10 llama-server -m {write_server_model(tmp_path / 'm.gguf')} \\\n"
        f"  -np 2 {flags} --verbose --host {tmp_path / 's.sock'}\n"
    )
    cli("export", model, "--preset", "q8_0", "--context", 256, "--to", "llama.cpp", "-o", script)
    log = subprocess.run(["sh", script], capture_output=True, text=True, check=False).stderr
    for expected in (r"K \(q8_0\)", r"V \(q8_0\)", "n_ctx_seq += 256", "n_ctx += 512"):
        assert re.search(expected, log)
