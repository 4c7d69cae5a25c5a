"""The plugin in vLLM's own engine, against the workbench. It needs vLLM; see tests/engines."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import torch
from served_plans import MIXED, calibrated, distance, random_tokens, save_served_model, simulated

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("vllm") is None, reason="vLLM is not installed"
)
ENGINE = Path(__file__).with_name("vllm_engine.py")
ON_GPU = torch.cuda.is_available()
# A code flips wherever 16-bit arithmetic moves a value across a boundary.
TOLERANCE = 0.35 if ON_GPU else 0.1
# It starts sooner, and on a GPU still decodes in CUDA graphs.
UNCOMPILED = (
    {"compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}} if ON_GPU else {}
)
SHARED = random_tokens(330, 0)
PROMPTS = [SHARED + random_tokens(count, count) for count in (41, 90)] + [
    random_tokens(count, count) for count in (2, 19, 205)
]


HYBRID = pytest.param(
    "qwen3.5", marks=pytest.mark.skipif(not ON_GPU, reason="vLLM's recurrences need its kernels")
)
# What vLLM's own layers need.
SIZES = {
    "gemma3": {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma4": {"global_head_dim": 128, "hidden_size_per_layer_input": 16},
    "qwen3.5": {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "attention_bias": False}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_conv_kernel_dim": 4},
}


def model_and_plan(cli, folder, name):
    model = save_served_model(
        name, folder / "model", max_position_embeddings=8192, **SIZES.get(name, {})
    )
    return model, calibrated(cli, model, MIXED.replace("[-1]", "[1]"))


def plugin_options(plan):
    return {
        "kv_cache_dtype": "kvlens",
        "attention_backend": "KVLENS",
        "additional_config": {"kvlens_plan": str(plan), "gdn_prefill_backend": "triton"},
    }


def attempt(model, options, rounds=()):
    """Each round's result, or else vLLM's log."""
    job, result = model.with_suffix(".job.json"), model.with_suffix(".result.json")
    job.write_text(json.dumps({"options": {"model": str(model)} | options, "rounds": rounds}))
    done = subprocess.run(
        [sys.executable, ENGINE, job, result], capture_output=True, text=True, check=False
    )
    return json.loads(result.read_text()) if done.returncode == 0 else done.stdout + done.stderr


def distance_of(cli, model, plan, replies):
    served = [reply["log_probabilities"] for reply in replies]
    kinds = simulated(cli, model, plan, [reply["tokens"] for reply in replies])
    return distance(served, *([row[-len(served[0]) :] for row in kind] for kind in kinds))


def serve(cli, model, plan, rounds, **options):
    """Each round's result, once its log-probabilities are known to be the workbench's."""
    results = attempt(model, plugin_options(plan) | options, rounds)
    if isinstance(results, str):
        pytest.fail(results[-5000:], pytrace=False)
    for result in results:
        replies = result["replies"]
        off = distance_of(cli, model, plan, replies)
        hits = [reply["cached_tokens"] for reply in replies]
        print(f"{model.name}: {off:.3f} off, hits {hits}, {result['preemptions']} preemptions")
        assert off < TOLERANCE
        result["off"] = off
        assert result["leaked_blocks"] == 0
    return results


def test_chunks_and_prefix_hits_change_nothing(cli, tmp_path):
    model = save_served_model("llama", tmp_path / "llama")
    plan = calibrated(cli, model, MIXED + "ignore: [1]\n")
    rounds = [{"prompts": PROMPTS, "new_tokens": 30}] * 2
    cold, warm = serve(cli, model, plan, rounds, max_num_batched_tokens=150)
    assert cold["replies"][0]["cached_tokens"] == 0
    assert all(warm["replies"][i]["cached_tokens"] >= 128 for i in (0, 1, 4))
    # The comparison would notice if either kind of exact token were lost.
    text = plan.read_text()
    for lost in ("first: 4", "last: 24"):
        plan.write_text(text.replace(lost, lost.split()[0] + " 0"))
        off = distance_of(cli, model, plan, warm["replies"])
        print(f"without {lost}: {off:.3f} off,")
        assert off > 2 * warm["off"]


@pytest.mark.parametrize("caches_prefixes", [True, False])
def test_a_preempted_request_resumes_with_its_exact_tokens(cli, tmp_path, caches_prefixes):
    model = save_served_model("llama", tmp_path / "preempted")
    plan = calibrated(cli, model, MIXED)
    rounds = [{"prompts": [random_tokens(120, seed) for seed in range(4)], "new_tokens": 260}]
    options = {"max_model_len": 384, "max_num_batched_tokens": 48, "block_size": 112}
    options |= {"num_gpu_blocks_override": 29, "enable_prefix_caching": caches_prefixes}
    assert serve(cli, model, plan, rounds, **options, **UNCOMPILED)[0]["preemptions"] > 0


@pytest.mark.parametrize("name", ["gemma2", "gemma3", "gemma4", HYBRID])
def test_sliding_windows_soft_caps_shared_caches_and_recurrences(cli, tmp_path, name):
    prompts = [*PROMPTS, random_tokens(2300, 7)]
    rounds = [{"prompts": prompts, "new_tokens": 20}] * 2
    options = {"max_model_len": 2400, "max_num_batched_tokens": 1024} | UNCOMPILED
    warm = serve(cli, *model_and_plan(cli, tmp_path, name), rounds, **options)[1]
    assert warm["replies"][-1]["cached_tokens"] > 0


@pytest.mark.parametrize("preset", ["turboquant_3bit_nc", "turboquant_k8v4_spec_nc"])
def test_turboquant(cli, tmp_path, preset):
    model = save_served_model("llama", tmp_path / preset, num_hidden_layers=6)
    serve(cli, model, preset, [{"prompts": PROMPTS, "new_tokens": 20}], **UNCOMPILED)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="one GPU cannot hold two ranks")
def test_two_ranks_with_different_widths(cli, tmp_path):
    model = save_served_model("llama", tmp_path / "ranks")
    rounds = [{"prompts": PROMPTS, "new_tokens": 20}]
    serve(cli, model, calibrated(cli, model, MIXED), rounds, tensor_parallel_size=2)


@pytest.mark.parametrize("name", ["llama", "gemma3", HYBRID])
def test_the_estimate_is_what_vllm_holds(cli, tmp_path, name):
    model, plan = model_and_plan(cli, tmp_path, name)
    rounds = [{"prompts": [random_tokens(5925, 1)], "new_tokens": 75}]
    options = {"max_model_len": 6001, "max_num_batched_tokens": 8192} | UNCOMPILED
    held = attempt(model, plugin_options(plan) | options, rounds)[0]["most_bytes"]
    sizes = ["--context", 6000]
    estimate = cli.json("estimate", model, "--preset", plan, "--target", "plugin", *sizes)
    print(f"{name}: vLLM holds {held} bytes, estimated {estimate['results'][0]['cache_bytes']}")
    assert estimate["results"][0]["cache_bytes"] == pytest.approx(held, rel=0.02)


def test_an_exported_config_answers_over_http(cli, tmp_path):
    """With a real model, a tuned plan, and vLLM's engine in a process of its own."""
    name, plan, config = (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        tmp_path / "plan.yaml",
        tmp_path / "serve.yaml",
    )
    cli("tune", name, "--bits", 3.5, "--context", 2048, "--tokens", 256, "--trials", 4, "-o", plan)
    cli("export", name, "--preset", plan, "--to", "plugin", "--context", 2048, "-o", config)
    address = tmp_path / "socket"
    flags = ["--uds", address, "--enforce-eager", "--kv-cache-memory-bytes", str(1 << 28)]
    if not ON_GPU:
        flags += ["--dtype", "float32", "--gpu-memory-utilization", "0.05"]
        flags += ["-cc.custom_ops+", "none", "--kernel-config.enable_jit_warmup", "false"]
    environment = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    with subprocess.Popen(
        [sys.executable, ENGINE, "serve", "--config", config, *flags], env=environment
    ) as server:
        try:
            client = httpx.Client(transport=httpx.HTTPTransport(uds=str(address)), timeout=600)
            fact = "The password is tangerine. " + "The sky is blue, and grass is green. " * 30
            asked = {"prompt": fact + "The password is", "max_tokens": 3, "temperature": 0}
            while server.poll() is None:
                with contextlib.suppress(httpx.ConnectError):
                    reply = client.post("http://localhost/v1/completions", json=asked).json()
                    break
                time.sleep(1)
            assert server.poll() is None
            assert "tangerine" in reply["choices"][0]["text"]
        finally:
            server.terminate()


def test_what_cannot_be_served_is_refused_by_name(cli, tmp_path):
    model = save_served_model("llama", tmp_path / "one")
    other = save_served_model("llama", tmp_path / "other", intermediate_size=64)
    ours = plugin_options(calibrated(cli, model, MIXED))
    for folder, options, words in [
        (other, ours, "was made for one, but this model is other, with different weights"),
        (model, ours | {"additional_config": {}}, "also needs --additional-config"),
        (model, ours | {"kv_cache_dtype": "auto"}, "also needs --kv-cache-dtype kvlens"),
        (model, ours | {"kv_cache_dtype_skip_layers": ["0"]}, "not support --kv-cache-dtype-skip"),
        (model, plugin_options("kivi2"), "quantizes several tokens at a time"),
    ]:
        assert words in attempt(folder, options)
