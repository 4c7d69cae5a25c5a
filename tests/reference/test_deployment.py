"""One deployment drives every command: where it comes from, and that a study keeps it."""

import json

import pytest
import yaml

GIB = 2**30
# Llama-3-70B's shape: 80 x 8 x 128 x 2 values a token, and 70.55e9 weights.
LLAMA_70B = {
    "model_type": "llama",
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
SERVER = {
    "model": "org/big",
    "kv-cache-dtype": "fp8",
    "tensor-parallel-size": 4,
    "max-model-len": 8192,
    "gpu-memory-utilization": 0.95,
}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B))
    return tmp_path / "config.json"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(SERVER))
    return tmp_path / "serve.yaml"


def test_a_servers_config_fills_the_deployment_and_flags_beat_it(cli, config, server):
    report = cli.json("estimate", config, "--preset", server)
    assert (report["target"], report["tensor_parallel"], report["context"]) == ("vllm", 4, 8192)
    room = 0.95 * 80 * GIB - 2 * 70.55e9 / 4
    assert report["results"][0]["fit"]["sequences"] == room // (80 * 2 * 128 * 2 * 8192)
    typed = cli.json("resolve", config, "--preset", server, "--context", "2k")["deployment"]
    assert (typed["context"], typed["tensor_parallel"]) == (2048, 4)


def test_a_context_past_the_limit_is_named_and_left_out(cli, config, server):
    server.write_text(yaml.safe_dump(SERVER | {"max-model-len": 2**24 + 1}))
    report = cli.json("resolve", config, "--preset", server)
    assert report["context"] == LLAMA_70B["max_position_embeddings"]
    assert any("over the limit" in warning for warning in report["warnings"])


def test_configs_that_disagree_on_sizes_are_named(cli, config, server, tmp_path):
    (tmp_path / "other.yaml").write_text(yaml.safe_dump(SERVER | {"max-model-len": 4096}))
    both = ["estimate", config, "--preset", server, "--preset", tmp_path / "other.yaml"]
    assert "other: Its sizes differ" in cli.attempt(*both).stderr
    assert "sizes differ" not in cli.attempt(*both, "--context", 512).stderr


@pytest.mark.parametrize(
    ("arguments", "targets"),
    [
        ("--preset fp8 --preset none", ["vllm", "vllm"]),
        ("--preset fp8 --preset q8_0 --preset none", ["vllm", "llama.cpp", "none"]),
        ("--preset fp8 --preset lens4", ["vllm", "plugin"]),
        ("--preset fp8 --preset kivi4", ["vllm", "none"]),
        ("--preset fp8 --preset none --target none", ["none", "none"]),
        ("--preset fp8 --target sglang", ["sglang"]),
    ],
)
def test_each_preset_has_its_own_engine_unless_one_is_named(cli, config, arguments, targets):
    results = cli.json("estimate", config, *arguments.split())["results"]
    assert [result["target"] for result in results] == targets


def test_a_preset_keeps_its_engine_until_it_has_none_of_its_codecs(cli, config, tmp_path):
    plan = tmp_path / "plan.yaml"
    cli("export", config, "--preset", "fp8", "--ignore", "3", "--to", "kvlens", "-o", plan)
    assert cli.json("resolve", config, "--preset", plan)["target"] == "vllm"
    plan.write_text("kvlens: 1\nbase: fp8\nkey: lens4\nvalue: lens4\n")
    assert cli.json("resolve", config, "--preset", plan)["target"] == "none"
    plan.write_text("kvlens: 1\nbase: fp8\ntarget: vlm\n")
    assert "vlm" in cli.attempt("resolve", config, "--preset", plan).stderr


def test_an_ignore_list_renames_no_preset_that_it_leaves_alone(
    cli, config, sample_capture, tmp_path
):
    presets = ["--preset", "none", "--preset", "fp8", "--ignore", 3]
    table = cli("estimate", config, *presets)
    assert ("fp8-edited" in table, "none-edited" in table) == (True, False)
    study = cli.json(
        "study", sample_capture, *presets, "--results-only", "-o", tmp_path / "a.kvstudy"
    )
    assert [result["preset"] for result in study["results"]] == ["none", "fp8"]


def test_a_gpu_may_be_a_memory_size_alone(cli, config):
    sizes = ["--vram", 48, "--weights-gib", 40, "--memory-utilization", 1, "--context", "8k"]
    [result] = cli.json("estimate", config, "--preset", "fp8", *sizes)["results"]
    assert result["fit"]["sequences"] == 8 * GIB // (80 * 8 * 128 * 2 * 8192)
    assert result["attention_seconds"] is None


def test_a_new_config_states_the_deployment_but_no_other_engines_model(
    cli, config, server, tmp_path
):
    cli("export", config, "--preset", server, "--to", "sglang", "-o", tmp_path / "sglang.yaml")
    written = yaml.safe_load((tmp_path / "sglang.yaml").read_text())
    assert (written["tp-size"], written["context-length"]) == (4, 8192)
    assert written["model-path"] == str(tmp_path)
    assert not set(written) & (set(SERVER) - {"kv-cache-dtype"})


def test_a_study_takes_the_sizes_of_the_server_that_names_its_model(cli, sample_capture, tmp_path):
    (tmp_path / "run.sh").write_text(
        "vllm serve org/other --kv-cache-dtype fp8 --max-model-len 512 &\n"
        "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --kv-cache-dtype fp8 --max-model-len 1024\n"
    )
    work = [sample_capture, "--preset", tmp_path / "run.sh", "--results-only"]
    assert cli.json("study", *work, "-o", tmp_path / "a.kvstudy")["deployment"]["context"] == 1024


def test_a_study_keeps_its_deployment_and_its_report_names_it(cli, model, tmp_path):
    study, page = tmp_path / "a.kvstudy", tmp_path / "a.html"
    work = [model, "--preset", "fp8", "--tokens", 48]
    deployed = ["--target", "sglang", "--gpu", "h200", "--context", 32, "--batch", 3]
    made = cli.json("study", *work, *deployed, "--results-only", "-o", study)
    read = cli.json("report", study, "-o", page)
    assert (read["deployment"], read["results"]) == (made["deployment"], made["results"])
    assert "SGLang on 1 × NVIDIA H200" in page.read_text()
    [measured] = cli.json("evaluate", *work, *deployed)["results"]
    [alone] = cli.json("evaluate", *work, "--target", "none", "--context", 32)["results"]
    assert read["results"][0]["kl_mean"] == measured["kl_mean"] != alone["kl_mean"]
    assert cli.json("report", study, "--batch", 9, "-o", page)["deployment"]["batch"] == 9


@pytest.mark.parametrize(("preset", "target"), [("fp8", "vllm"), ("q8_0", None)])
def test_a_search_of_ignore_lists_has_its_presets_engine_if_that_can_skip_layers(
    cli, model, tmp_path, preset, target
):
    plan = tmp_path / "plan.yaml"
    cli("tune", model, "--preset", preset, "--bits", 12, "--tokens", 32, "-o", plan)
    tuned = yaml.safe_load(plan.read_text())
    assert tuned["ignore"]
    assert tuned.get("target") == target
