"""`estimate --target` against each engine's own sizing. tests/engines installs the engines."""

import importlib.util
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from gguf_models import write_server_model
from tiny_models import edit_config

TOLERANCE = 0.02
ARCHITECTURES = {
    "llama": "Llama",
    "mistral": "Mistral",
    "qwen2": "Qwen2",
    "gemma2": "Gemma2",
    "gemma3_text": "Gemma3",
    "gemma4_text": "Gemma4",
    "gpt_oss": "GptOss",
    "mimo_v2_flash": "MiMoV2Flash",
    "qwen3_next": "Qwen3Next",
    "deepseek_v3": "DeepseekV3",
    "llama4_text": "Llama4",
    "nemotron_h": "NemotronH",
    "qwen3_5_text": "Qwen3_5",
    "deepseek_v32": "DeepseekV32",
    "glm_moe_dsa": "GlmMoeDsa",
    "deepseek_v4": "DeepseekV4",
}
HYBRIDS = ["qwen3_next", "qwen3_5_text", "nemotron_h"]
SPARSE = ["deepseek_v32", "glm_moe_dsa", "deepseek_v4"]
LATENT = ["deepseek_v3", *SPARSE]
MIXED = ["qwen2", "gemma2", "gemma3_text", "gemma4_text", "gpt_oss", "mimo_v2_flash"]


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"no {module}")


def random_config(rng, family):
    count = rng.randint(6, 40)
    kv_heads = rng.choice([1, 2, 4, 8, 16])
    dim = rng.choice([64, 128, 256])
    sizes = {
        "architectures": [f"{ARCHITECTURES[family]}ForCausalLM"],
        "dtype": "bfloat16",
        "max_position_embeddings": 1 << 17,
        "num_hidden_layers": count,
        "num_attention_heads": 32,
        "num_key_value_heads": kv_heads,
        "hidden_size": 32 * dim,
        "head_dim": dim,
    }
    if family in [*MIXED, "mistral"]:
        sizes["sliding_window"] = rng.choice([128, 512, 1000, 1024, 4096])
    if family in MIXED:
        period, phase = rng.choice([2, 3, 4, 6]), rng.choice([0, 1])
        full = {i for i in range(count) if (i + phase) % period == 0}
        full |= {count - 1} if family == "gemma4_text" else set()
        if family == "gemma4_text":
            sizes["num_kv_shared_layers"] = rng.choice([0, rng.randint(0, max(count - 7, 0))])
        kinds = ["full" if i in full else "sliding" for i in range(count)]
        sizes["layer_types"] = [f"{kind}_attention" for kind in kinds]
    sizes |= {
        "qwen2": {"use_sliding_window": True},
        "gemma4_text": {
            "global_head_dim": 2 * dim,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": max(kv_heads // rng.choice([1, 2, 4]), 1),
        },
        "mimo_v2_flash": {"head_dim": 192, "v_head_dim": 128},
        "qwen3_next": {"linear_num_value_heads": rng.choice([16, 32, 64])},
        "qwen3_5_text": {"mamba_ssm_dtype": "float32", "linear_num_value_heads": 48},
        "llama4_text": {"attention_chunk_size": rng.choice([1000, 8192])},
        "nemotron_h": {
            "hybrid_override_pattern": "M*" + "".join(rng.choices("MMM*E-", k=count - 2)),
            "mamba_num_heads": rng.choice([64, 128]),
        },
        "glm_moe_dsa": {"index_topk_freq": rng.choice([1, 4])},
    }.get(family, {})
    if family in LATENT:
        sizes |= {"num_key_value_heads": 32, "head_dim": 64}
    if family == "deepseek_v4":
        ratios = [0, 0, *(rng.choice([4, 128]) if i > 1 else 4 + 124 * i for i in range(count - 2))]
        sizes |= {"num_key_value_heads": 1, "head_dim": 512, "compress_ratios": ratios}
    return sizes


def save_config(folder, family, sizes):
    """Returns the layers that attend, as transformers builds them, and how many recur."""
    config = transformers.AutoConfig.for_model(family, **sizes)
    config.save_pretrained(folder)
    count = config.num_hidden_layers
    if family == "deepseek_v4":
        edit_config(folder, lambda saved: saved.update(compress_ratios=sizes["compress_ratios"]))
        ratios = enumerate(sizes["compress_ratios"])
        return [{"index": i, "ratio": ratio, "window": 128} for i, ratio in ratios], 0
    if family in LATENT:
        layers = [{"index": i, "latent": config.kv_lora_rank + 64} for i in range(count)]
        for layer, kind in zip(
            layers, getattr(config, "indexer_types", ["full"] * count), strict=True
        ):
            layer |= {"indexer": kind == "full"} if family in SPARSE else {}
        return layers, 0
    default = "sliding_attention" if family == "mistral" else "full_attention"
    layers = []
    kinds = getattr(config, "layer_types", None) or [default] * count
    owners = kinds[: count - sizes.get("num_kv_shared_layers", 0)]
    for index, kind in enumerate(kinds):
        slides = kind == "sliding_attention"
        kv_heads, dim = sizes["num_key_value_heads"], sizes["head_dim"]
        if family == "gemma4_text" and not slides:
            kv_heads, dim = sizes["num_global_key_value_heads"], sizes["global_head_dim"]
        layer = {
            "index": index,
            "heads": 32,
            "kv_heads": kv_heads * (2 if family == "mimo_v2_flash" and slides else 1),
            "key": dim,
            "value": sizes.get("v_head_dim", dim),
            "window": sizes["sliding_window"] if slides else None,
            "sinks": family == "gpt_oss",
            "chunk": config.attention_chunk_size if kind == "chunked_attention" else None,
            "owner": None if index < len(owners) else len(owners) - 1 - owners[::-1].index(kind),
        }
        layers += [layer] if kind not in ("linear_attention", "moe", "mlp") else []
    return layers, kinds.count("linear_attention")


def run_helper(script, cases, *arguments):
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name(script), *arguments],
        input=json.dumps(cases),
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def assert_all_near(pairs):
    """Of (what, ours, theirs). `pytest -s` shows the largest gap."""
    gaps = {what: ours / theirs - 1 for what, ours, theirs in pairs}
    print(f"{len(gaps)} cases, the largest gap {max(map(abs, gaps.values())):.3%}")
    assert {what: gap for what, gap in gaps.items() if abs(gap) > TOLERANCE} == {}


def vllm_case(seed, gpu, folder):
    rng = random.Random(f"{gpu} {seed}")
    family = rng.choice(
        [one for one in [*ARCHITECTURES, *MIXED] if gpu != "a100" or one not in SPARSE]
    )
    sizes = random_config(rng, family)
    layers, recurrent = save_config(folder, family, sizes)
    dtypes = ["auto", *(4 if family == "gemma4_text" else 1) * ["fp8"]]
    if family not in (*LATENT, "mimo_v2_flash"):
        dtypes += [f"{code}_per_token_head" for code in ("int8", "fp8", "int4", "int4")]
    if family in ("llama", "qwen2", "gemma3_text", "qwen3_next"):
        dtypes += [f"turboquant_{name}" for name in ("k8v4", "4bit_nc", "3bit_nc")]
    if family in ("llama", "qwen2", "gemma3_text", "qwen3_next") and sizes["head_dim"] > 64:
        dtypes += 3 * (["nvfp4", "nvfp4_swa_fp8"] if family in MIXED else ["nvfp4"])
    # Triton has no FP8 on an A100, and on a B200 no layout suits both TurboQuant and FlashInfer.
    on_triton = "fp8" if family in ("gpt_oss", "mimo_v2_flash", "deepseek_v3") else "fp8_per"
    refused = {"a100": on_triton, "b200": "turboquant"}.get(gpu, ())
    dtype = rng.choice([dtype for dtype in dtypes if not dtype.startswith(refused)])
    indices = [layer["index"] for layer in layers if layer.get("owner") is None]
    skipped = set()
    if dtype != "auto" and family not in LATENT:
        skipped = set(rng.sample(indices, min(rng.choice([0, 1, 2, 5]), len(indices) - 1)))
        skipped |= {0} & set(indices) if rng.random() < 0.25 else set()
    if dtype.startswith("turboquant") or (family in MIXED and skipped and rng.random() < 0.25):
        skipped |= {layer["index"] for layer in layers if layer["window"]}
    skipped |= {layer["index"] for layer in layers if layer.get("owner") in skipped}
    flags = {
        "max_model_len": rng.choice([100, 1000, 8192, 32768, 100_000]),
        "tensor_parallel_size": rng.choice([1, 1, 2, 8]),
        "kv_cache_dtype": dtype,
    }
    if skipped:
        flags["kv_cache_dtype_skip_layers"] = sorted(map(str, skipped))
    if rng.random() < 0.3 and family not in (*HYBRIDS, *SPARSE, "mimo_v2_flash"):
        flags["block_size"] = rng.choice([16, 32, 128])
    if family in HYBRIDS:
        flags |= rng.choice([{}, {"enable_prefix_caching": False}])
        flags |= rng.choice([{}, {"mamba_ssm_cache_dtype": rng.choice(["float16", "float32"])}])
    if rng.random() < 0.1 and family in (*MIXED, "llama4_text"):
        flags["disable_hybrid_kv_cache_manager"] = True
    packs = rng.random() < 0.35 and not dtype.startswith("turboquant")
    fixed = {"model": str(folder), "skip_tokenizer_init": True, "enforce_eager": True}
    return {
        "flags": flags,
        "arguments": flags | fixed,
        "environment": {"VLLM_KV_CACHE_LAYOUT": "BLHNC"} if packs else {},
        "layers": layers,
        "recurrent": recurrent,
        "what": f"seed {seed}, {family}, {flags}, packed: {packs}",
    }


def launch_script(folder, program, flags, environment=None):
    words = [f"{name}={value}" for name, value in (environment or {}).items()] + [program]
    for name, value in flags.items():
        values = [] if isinstance(value, bool) else value if isinstance(value, list) else [value]
        words += [("--no-" if value is False else "--") + name.replace("_", "-"), *map(str, values)]
    (folder / "serve.sh").write_text("#!/bin/sh\n" + " ".join(words) + "\n")
    return folder / "serve.sh"


def estimated_bytes(cli, folder, script, *options, ranks=1):
    """Of the cache and of the state, on each GPU."""
    found = cli.json("estimate", folder, "--preset", script, *options)["results"][0]
    return found["cache_bytes"] // ranks, found["state_bytes"] // ranks


@needs("vllm")
@pytest.mark.parametrize(("gpu", "count"), [("h100", 300), ("a100", 60), ("b200", 80)])
def test_vllms_planner(cli, tmp_path, gpu, count):
    cases = [vllm_case(seed, gpu, tmp_path / str(seed)) for seed in range(count)]
    pairs = []
    for case, theirs in zip(cases, run_helper("vllm_planner.py", cases, gpu), strict=True):
        folder = Path(case["arguments"]["model"])
        script = launch_script(folder, "vllm serve MODEL", case["flags"], case["environment"])
        ours = estimated_bytes(
            cli, folder, script, "--gpu", gpu, ranks=case["flags"]["tensor_parallel_size"]
        )
        pairs.append((case["what"], ours[0], theirs[0]))
        if case["recurrent"]:
            pairs.append((f"the state of {case['what']}", ours[1], theirs[1]))
    assert_all_near(pairs)


@needs("vllm")
def test_turboquant_finds_no_layout_on_a_b200(cli, tmp_path):
    cases = (vllm_case(seed, "h100", tmp_path / str(seed)) for seed in range(240))
    case = next(one for one in cases if ", llama, " in one["what"] and "turboquant" in one["what"])
    with pytest.raises(AssertionError, match="No KV cache layout satisfies"):
        run_helper("vllm_planner.py", [case], "b200")
    export = ["export", case["arguments"]["model"], "--preset", case["flags"]["kv_cache_dtype"]]
    assert "cache layout" in cli.refusal(*export, "--to", "vllm", "--gpu", "b200", "-o", tmp_path)


def sglang_case(cli, seed, folder):
    rng = random.Random(seed)
    family = rng.choice([one for one in [*ARCHITECTURES, *MIXED, *HYBRIDS] if one != "deepseek_v4"])
    sizes = random_config(rng, family)
    if family == "llama4_text":  # it gives only the multimodal model a pool for chunks
        sizes["architectures"] = ["Llama4ForConditionalGeneration"]
    if family == "mimo_v2_flash":  # SGLang reads the keys of the model's own code
        sizes["hybrid_layer_pattern"] = [int("sliding" in kind) for kind in sizes["layer_types"]]
        sizes |= {
            "swa_num_key_value_heads": 2 * sizes["num_key_value_heads"],
            "swa_v_head_dim": 128,
        }
    save_config(folder, family, sizes)
    if family.startswith("qwen3_"):
        edit_config(folder, lambda config: config.update(full_attention_interval=4))
    sequences = rng.choice([1, 3, 16])
    flags = {
        "kv_cache_dtype": rng.choice(["auto", "fp8_e4m3"]),
        "context_length": rng.choice([8192, 32768, 100_000]),
        "max_running_requests": sequences,
        "tp_size": rng.choice([1, 2, 8]),
        "page_size": rng.choice([1, 16, 64]),
        "attention_backend": "triton",
    } | rng.choice(
        [
            {},
            {},
            {"swa_full_tokens_ratio": 0.6},
            # One pool has one shape for all layers.
            {}
            if family in ("gemma4_text", "mimo_v2_flash")
            else {"disable_hybrid_swa_memory": True},
            {"disable_radix_cache": True, "chunked_prefill_size": 2048},
        ]
    )
    resolved = {}  # what SGLang's launcher would settle on an H100
    if family in HYBRIDS:
        flags |= rng.choice([{}, {"mamba_full_memory_ratio": 0.2}, {"max_mamba_cache_size": 100}])
        resolved["mamba_full_memory_ratio"] = flags.get("mamba_full_memory_ratio", 0.9)
        if not flags.get("disable_radix_cache"):
            resolved["mamba_radix_cache_strategy"] = "extra_buffer"
    if family in SPARSE:
        flags["page_size"] = 64
        resolved |= {"dsa_prefill_backend": "flashmla_kv", "dsa_decode_backend": "flashmla_kv"}
    script = launch_script(folder, "python3 -m sglang.launch_server --model-path MODEL", flags)
    size = sum(estimated_bytes(cli, folder, script, ranks=flags["tp_size"]))
    return {
        "model": str(folder),
        "family": family,
        "flags": flags,
        "resolved": resolved,
        "bytes": size,
    }


@needs("sglang")
def test_sglangs_pools_hold_just_the_sequences_in_the_estimated_bytes(cli, tmp_path):
    cases = [sglang_case(cli, seed, tmp_path / str(seed)) for seed in range(100)]
    pairs = []
    for case, (tokens, states) in zip(cases, run_helper("sglang_pools.py", cases), strict=True):
        sequences = case["flags"]["max_running_requests"]
        needed = case["flags"]["context_length"] * sequences
        if states is not None:
            assert states >= sequences, case
            if states == sequences:  # a hybrid's other pool then has room to spare
                tokens = min(tokens, needed)
        pairs.append((str(case), needed, tokens))
    assert_all_near(pairs)


def logged_mib(script, socket):
    """The sizes of the caches that the server has made by the time it reserves its graph."""
    command = f"exec {script.read_text().splitlines()[-1]} --fit off --verbose --host {socket}"
    sizes = []
    with subprocess.Popen(["sh", "-c", command], stderr=subprocess.PIPE, text=True) as server:
        for line in server.stderr:
            sizes += re.findall(r"KV buffer size = *([\d.]+) MiB", line)
            if "sched_reserve" in line:
                break
        server.kill()
    return [float(size) for size in sizes]


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
@pytest.mark.parametrize(
    "flags",
    [
        {"ctx_size": 8192, "parallel": 1},
        {"ctx_size": 5000, "parallel": 1, "ubatch_size": 100},
        {"ctx_size": 300, "parallel": 1},
        {"ctx_size": 15000, "parallel": 3},
        {"ctx_size": 15000, "parallel": 3, "kv_unified": True},
        {"ctx_size": 8192, "parallel": 2, "swa_full": True},
        {"ctx_size": 8192, "parallel": 1, "batch_size": 64},
        {"ctx_size": 8192},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("family", "key", "value"),
    [("llama", "q8_0", "q4_0"), ("mistral", "f16", "f16"), ("gemma3_text", "q5_1", "q8_0")],
)
def test_llama_servers_logged_sizes(cli, tmp_path, family, key, value, flags):
    window = {} if family == "llama" else {"sliding_window": 1000}
    sizes = {"num_hidden_layers": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"hidden_size": 256, "head_dim": 128, "max_position_embeddings": 1 << 17}
    transformers.AutoConfig.for_model(family, **sizes, **window).save_pretrained(tmp_path)
    architecture = "gemma3" if family == "gemma3_text" else "llama"
    model = write_server_model(tmp_path / "m.gguf", architecture, 8, window.get("sliding_window"))
    types = {"model": model, "cache_type_k": key, "cache_type_v": value, "flash_attn": "on"}
    script = launch_script(tmp_path, "llama-server", flags | types)
    logged = logged_mib(script, tmp_path / "s.sock")
    assert len(logged) == (2 if architecture == "gemma3" else 1)
    assert estimated_bytes(cli, tmp_path, script)[0] / 2**20 == pytest.approx(
        sum(logged), abs=0.011
    )
