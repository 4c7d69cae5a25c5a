"""Tiny models of every family, through llama.cpp's converter, its server and its perplexity.

tests/engines installs them.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from gguf_models import ASCII_TOKENS, assert_runs_alike
from safetensors.torch import load, save_file
from tiny_models import (
    CONFIGS,
    GROUPED_EXPERTS,
    LLAMA3_ROPE,
    MIXTRAL,
    MLA,
    QWEN_EXPERTS,
    SHAPE,
    YARN,
    edit_config,
    random_model,
    save_multimodal_model,
)

pytestmark = pytest.mark.skipif(
    "LLAMA_CPP_SOURCE" not in os.environ, reason="LLAMA_CPP_SOURCE does not name llama.cpp's source"
)
needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="llama.cpp is not on the PATH"
)


def changed(name, **changes):
    family, settings = CONFIGS[name]
    return family, settings | changes


DELTA_NET = SHAPE | {
    "num_hidden_layers": 5,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
SHARED_EXPERT = QWEN_EXPERTS | {"shared_expert_intermediate_size": 26}
POSITION_AXES = {"rope_parameters": {"rope_theta": 1e5, "mrope_section": [2, 1, 1]}}
GEMMA4 = SHAPE | {
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 37,
    "vocab_size_per_layer_input": 97,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 5.0,
}
NEMOTRON = {
    **{key: size for key, size in SHAPE.items() if key != "num_hidden_layers"},
    "head_dim": 16,
    "mamba_num_heads": 8,
    "mamba_head_dim": 16,
    "ssm_state_size": 16,
    "n_groups": 2,
}
NEMOTRON_EXPERTS = NEMOTRON | GROUPED_EXPERTS | {"moe_shared_expert_intermediate_size": 26}
LLAMA4 = MIXTRAL | {"num_hidden_layers": 5, "head_dim": 16, "intermediate_size_mlp": 50}
MINISTRAL_YARN = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
EQUAL_MSCALES = YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}

# Only with settings that a GGUF can hold. It has no key for Mistral's window, for example.
MODELS = {
    **{name: CONFIGS[name] for name in ["llama", "llama-linear-rope", "llama3-rope", "mistral"]},
    **{name: CONFIGS[name] for name in ["qwen2", "qwen3", "qwen3-yarn", "qwen3-moe", "glm4-moe"]},
    **{name: CONFIGS[name] for name in ["gpt2", "gpt-oss", "phi3-short", "phi3-long"]},
    "llama-biases": changed("llama-biases", hidden_act="silu"),
    "mixtral": ("mixtral", MIXTRAL),
    "ministral3": (
        "ministral3",
        SHAPE | {"head_dim": 16, "rope_parameters": MINISTRAL_YARN},
    ),
    "minimax-m2": ("minimax_m2", MIXTRAL | {"head_dim": 16, "partial_rotary_factor": 0.5}),
    "llama4": (
        "llama4_text",
        LLAMA4 | {"interleave_moe_layer_step": 2, "rope_parameters": LLAMA3_ROPE},
    ),
    "llama4-maverick": ("llama4_text", LLAMA4 | {"num_local_experts": 128, "use_qk_norm": False}),
    "deepseek-v2": ("deepseek_v2", MLA | {"n_group": 1, "rope_parameters": EQUAL_MSCALES}),
    "deepseek-v2-groups": changed("deepseek-v2", q_lora_rank=None, rope_parameters=None),
    "deepseek-v3": ("deepseek_v3", MLA | {"rope_parameters": EQUAL_MSCALES}),
    "gemma2": changed("gemma2", query_pre_attn_scalar=20),
    "gemma3": changed(
        "gemma3", query_pre_attn_scalar=20, sliding_window_pattern=6, num_hidden_layers=7
    ),
    "gemma4-shared": (
        "gemma4_text",
        GEMMA4
        | {
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 6,
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "enable_moe_block": True}
        | {"num_experts": 7, "top_k_experts": 3, "moe_intermediate_size": 22},
    ),
    "gpt-neox": ("gpt_neox", SHAPE | {"num_key_value_heads": 6, "rotary_pct": 0.5}),
    "gpt-neox-serial": (
        "gpt_neox",
        SHAPE | {"num_key_value_heads": 6, "use_parallel_residual": False},
    ),
    "qwen3-next": ("qwen3_next", DELTA_NET | SHARED_EXPERT),
    "qwen3.5": ("qwen3_5_text", DELTA_NET | POSITION_AXES),
    "qwen3.5-moe": ("qwen3_5_moe_text", DELTA_NET | SHARED_EXPERT | POSITION_AXES),
    "nemotron-h": ("nemotron_h", NEMOTRON | {"hybrid_override_pattern": "M-*M*-"}),
    "nemotron-h-moe": ("nemotron_h", NEMOTRON_EXPERTS | {"hybrid_override_pattern": "ME*M*E"}),
    "nemotron-h-latent": (
        "nemotron_h",
        NEMOTRON_EXPERTS | {"hybrid_override_pattern": "M*E", "moe_latent_size": 20},
    ),
}
MULTIMODAL = ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "glm4v_moe"]

# Where the converter needs a config as it was published, and transformers 5 saves another.
PUBLISHED_SETTINGS = {
    "gpt2": {"n_ctx": 700},
    "gpt-neox": {"rotary_pct": 0.5},
    "gpt-neox-serial": {"rotary_pct": 0.25},
    "minimax-m2": {"rotary_dim": 8, "scoring_func": "sigmoid"},
    "deepseek-v3": {"scoring_func": "sigmoid"},
    "deepseek-v2-groups": {"q_lora_rank": 0},
    "nemotron-h-moe": {"rms_norm_eps": 1e-5},
    "nemotron-h-latent": {"rms_norm_eps": 1e-5},
    "nemotron-h": {"hybrid_override_pattern": "M-*M*-", "rms_norm_eps": 1e-5}
    | dict.fromkeys(["num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"]),
}


def transpose_experts(file):
    """The converter knows only the layout in which Qwen3-VL was published."""
    tensors = load(file.read_bytes())
    save_file(
        {name: x.mT.contiguous() if ".experts." in name else x for name, x in tensors.items()}, file
    )


@pytest.fixture(scope="module")
def converter():
    script = Path(__file__).with_name("llama_cpp_converter.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], **pipes) as process:

        def convert(folder, settings, **options):
            # The converter cuts Gemma 3's embedding to the length of this.
            tokenizer = {"model": {"vocab": ASCII_TOKENS}, "added_tokens": []}
            (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
            path = folder.with_suffix(".gguf")
            print(json.dumps([str(folder), str(path), settings, options]), file=process.stdin)
            process.stdin.flush()
            assert process.stdout.readline() == "0\n"
            (folder / "tokenizer.json").unlink()
            return path

        yield convert


@pytest.fixture
def converted(converter, tmp_path):
    """The folder of a tiny model, and its GGUF."""

    def make(name, edit=None, **options):
        folder = tmp_path / "model"
        if name in MULTIMODAL:
            save_multimodal_model(name, folder)
        else:
            random_model(*MODELS[name]).save_pretrained(folder)
        if name == "qwen3_vl_moe":
            transpose_experts(folder / "model.safetensors")
        if edit:
            edit(folder)
        return folder, converter(folder, PUBLISHED_SETTINGS.get(name, {}), **options)

    return make


@pytest.mark.parametrize("name", [*MODELS, *MULTIMODAL])
def test_a_gguf_runs_as_its_checkpoint(model_probe, ids_file, device, converted, name):
    assert_runs_alike(model_probe, ids_file, device, *converted(name))


@pytest.mark.parametrize("name", ["llama-biases", "qwen3-moe", "qwen3.5-moe", "gemma4-shared"])
def test_fused_tensors(model_probe, ids_file, device, converted, name):
    fuses_experts = name == "qwen3.5-moe"
    assert_runs_alike(
        model_probe,
        ids_file,
        device,
        *converted(name, fuse_qkv=True, fuse_gate_up_exps=fuses_experts),
    )


def test_draft_layers_have_no_cache(model_probe, ids_file, device, converted):
    def make_last_layer_a_draft(folder):
        edit_config(folder, lambda c: c.update(num_hidden_layers=2, num_nextn_predict_layers=1))

    assert_runs_alike(
        model_probe, ids_file, device, *converted("glm4-moe", make_last_layer_a_draft, mtp=True)
    )


def run(program, *arguments):
    command = [program, *map(str, arguments), "--device", "none", "--no-warmup"]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@needs_llama_cpp
@pytest.mark.parametrize("name", MODELS)
def test_perplexity_is_llama_cpps(model_probe, converted, tmp_path, name):
    """This holds us to what llama.cpp hard-codes."""

    def avoid_known_differences(config):
        if "kv_lora_rank" in config:  # llama.cpp's latent norms take this, and transformers' do not
            config["rms_norm_eps"] = 1e-6
        if name == "deepseek-v2-groups":  # llama.cpp ranks groups of experts as V3 does
            config.update(n_group=1, topk_group=1)
        if name == "gpt-oss":  # llama.cpp always rounds the ends of YaRN's ramp
            config["rope_parameters"]["truncate"] = True

    _, model = converted(name, lambda at: edit_config(at, avoid_known_differences), merges=False)
    base, ids, logits = (tmp_path / file for file in ("base", "ids.json", "logits"))
    files = ["-m", model, "-f", tmp_path / "text", "--kl-divergence-base", base]
    text = (ROOT / "resources" / "sample.txt").read_text()[:2000]
    (tmp_path / "text").write_bytes(text.encode("ascii", "ignore"))
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    log = run("llama-perplexity", *files, "-c", 512, "-b", 512, "--chunks", 1, *exact)
    theirs = float(re.search(r"PPL = ([\d.]+)", log.stdout + log.stderr)[1])
    tokens = np.fromfile(base, np.int32, 512, offset=20).tolist()
    ids.write_text(json.dumps(tokens))
    model_probe("check", model, ids, "cpu", tmp_path / "capture.safetensors", logits)
    own = torch.from_numpy(np.fromfile(logits, np.float32)).view(512, -1)
    loss = torch.nn.functional.cross_entropy(own[256:-1], torch.tensor(tokens[257:]))
    print(f"\n{name}: {float(loss.exp()) / theirs - 1:+.1e}")
    assert float(loss.exp()) == pytest.approx(theirs, rel=1e-3)


@needs_llama_cpp
@pytest.mark.parametrize("name", MODELS)
def test_sizes_are_those_that_llama_server_logs(cli, converted, tmp_path, name):
    _, model = converted(name, merges=False)
    flags = f"-m {model} --ctx-size 65536 --parallel 128 --flash-attn on"
    (tmp_path / "serve.sh").write_text(f"llama-server {flags}\n")
    command = ["llama-server", *flags.split(), "--fit", "off", "-v", "--host", tmp_path / "s.sock"]
    log = ""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as server:
        for line in server.stderr:
            log += line
            if "sched_reserve" in line:
                break
        server.kill()

    def logged(what):
        return sum(map(float, re.findall(rf"{what} = *([\d.]+) MiB", log)))

    report = cli.json("estimate", model, "--preset", tmp_path / "serve.sh", "--gpu", "rtx4090")
    (ours,) = report["results"]
    assert logged("KV buffer size") > 0, log
    assert ours["cache_bytes"] / 2**20 == pytest.approx(logged("KV buffer size"), abs=0.011)
    assert ours["state_bytes"] / 2**20 == pytest.approx(logged("RS buffer size"), abs=0.006)
