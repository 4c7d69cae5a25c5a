"""`estimate` against the caches and the weights that transformers really makes.

With KVLENS_ALL_TYPES=1, as in tests/engines, it tries every causal model of transformers.
"""

import json
import os

import pytest
import torch
import transformers
from model_caches import TOKENS, cache_values, meta_model
from tiny_models import CONFIGS, FAMILIES, MLA, QWEN_EXPERTS, SHAPE, random_model
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

WINDOW = {"sliding_window": 37}
EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8}
GEMMA = SHAPE | WINDOW | {"num_hidden_layers": 15, "head_dim": 16, "vocab_size_per_layer_input": 97}
GEMMA4 = {"global_head_dim": 24, "num_global_key_value_heads": 1, "attention_k_eq_v": True}
MAMBA = {"mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 5, "n_groups": 2}
GRANITE = {"mamba_n_heads": 6, "mamba_d_head": 16, "mamba_d_state": 5, "num_local_experts": 3}
INDEXER = {"index_head_dim": 20, "index_n_heads": 2, "index_topk": 9}
V4 = {"head_dim": 32, "q_lora_rank": 8, "o_groups": 2, "o_lora_rank": 8, "num_key_value_heads": 1}
M3 = {"head_dim": 16, "rotary_dim": 8, "num_local_experts": 4, "index_n_heads": 2}
M3_BLOCKS = {"sparse_attention_freq": [0, 1, 1], "sparse_index_dim": 12, "sparse_block_size": 8}
KIMI = {"linear_num_heads": 2, "linear_head_dim": 8, "num_hidden_layers": 6, "pad_token_id": 0}
KINDS = ["full_attention", "sliding_attention", "sliding_attention"]
LAYOUTS = {name: CONFIGS[name] for name in ["gpt2", "qwen2-windows", *FAMILIES]} | {
    "delta-net": ("qwen3_next", SHAPE | QWEN_EXPERTS | LINEAR | {"num_hidden_layers": 9}),
    "shared-kv": ("gemma4_text", GEMMA | GEMMA4 | {"num_kv_shared_layers": 8}),
    "gemma3n": ("gemma3n_text", GEMMA | {"num_kv_shared_layers": 6}),
    "mimo": (
        "mimo_v2_flash",
        SHAPE | WINDOW | EXPERTS | {"num_attention_heads": 8, "head_dim": 24, "v_head_dim": 10},
    ),
    "chunks": (
        "llama4_text",
        SHAPE
        | {"attention_chunk_size": 50, "no_rope_layers": [1, 0, 1], "intermediate_size_mlp": 8},
    ),
    "mamba": (
        "nemotron_h",
        SHAPE | MAMBA | EXPERTS | {"hybrid_override_pattern": "M-*EM*M", "chunk_size": 16},
    ),
    "granite": (
        "granitemoehybrid",
        SHAPE | GRANITE | {"layer_types": ["mamba", "attention", "mamba"], "mamba_chunk_size": 16},
    ),
    "kimi-linear": ("kimi_linear", MLA | KIMI | {"num_local_experts": 12}),
    "listed-windows": ("ministral", SHAPE | WINDOW | {"head_dim": 8, "layer_types": KINDS}),
    "indexer": ("deepseek_v32", MLA | INDEXER),
    "shared-indexer": ("glm_moe_dsa", MLA | INDEXER | {"index_topk_pattern": "FSF"}),
    "compressed": (
        "deepseek_v4",
        SHAPE | WINDOW | EXPERTS | INDEXER | V4 | {"compress_ratios": [0, 4, 128]},
    ),
    "block-sparse": ("minimax_m3_vl_text", SHAPE | M3 | {"sparse_attention_config": M3_BLOCKS}),
    "cohere2": ("cohere2", SHAPE | WINDOW | {"num_hidden_layers": 5}),
    "starcoder2": ("starcoder2", SHAPE | WINDOW),
}
WEIGHED = """gpt2 llama qwen3_moe glm4_moe deepseek_v3 gemma3_text phi3 gpt_oss qwen3_next
    qwen3_5_text qwen3_5_moe_text mimo_v2_flash mixtral minimax_m2 gpt_neox deepseek_v32
    deepseek_v4 kimi_linear glm4_moe_lite granitemoehybrid qwen2_moe"""
FLOAT32_STATES = ("nemotron_h", "kimi_linear")

# These lie near the border between plain attention and other layouts, on both sides of it.
ASSUMED = ["exaone4", "gemma", "granite", "olmo3", "phi", "phimoe", "smollm3"]
REFUSED = {
    "bert": "type_vocab_size",
    "doge": "keep_window_size",
    "falcon": "multi_query",
    "hrm_text": "H_cycles",
    "jamba": "mamba_d_state",
    "lfm2": "conv_L_cache",
    "minicpm3": "kv_lora_rank",
    "mllama": "cross_attention_layers",
    "zaya": "layer_types",
}
# Their defaults make no model that runs.
COMPLETIONS = {
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": EXPERTS | {"n_shared_experts": 1},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "num_hidden_layers": 2},
    "nemotron": {"num_key_value_heads": 8, "head_dim": 128},
    "bert-generation": {"max_position_embeddings": TOKENS, "is_decoder": True},
    "git": {"max_position_embeddings": TOKENS},
} | {name: {"head_dim": 128} for name in ("ministral", "hunyuan_v1_dense", "hunyuan_v1_moe")}


def estimate(cli, folder, *options):
    return cli.json("estimate", folder, "--preset", "none", "--gpu", "h100", *options)


def default_config(family, folder, **changes):
    config = transformers.AutoConfig.for_model(family, **COMPLETIONS.get(family, {}) | changes)
    config.save_pretrained(folder)
    return config


@pytest.mark.parametrize("name", LAYOUTS)
def test_cache_bytes(cli, tmp_path, name):
    family, settings = LAYOUTS[name]
    model = random_model(family, settings)
    model.set_experts_implementation("eager")
    model.config.save_pretrained(tmp_path)
    cached, convolutions, states = cache_values(model, tokens=255, batch=2)
    report = estimate(cli, tmp_path, "--context", 255, "--batch", 2)
    found = report["results"][0]
    assert found["cache_bytes"] == 2 * cached
    assert (
        found["state_bytes"] == 2 * convolutions + (4 if family in FLOAT32_STATES else 2) * states
    )
    assert not report["assumed"]


@pytest.mark.parametrize(
    "name", ["mamba", "shared-kv", "chunks", "shared-indexer", "compressed", "block-sparse"]
)
def test_the_keys_of_published_configs_say_the_same_as_those_that_transformers_saves(
    cli, tmp_path, name
):
    family, settings = LAYOUTS[name]
    default_config(family, tmp_path, **json.loads(json.dumps(settings)))
    saved = estimate(cli, tmp_path)["results"][0]
    (tmp_path / "config.json").write_text(json.dumps(settings | {"model_type": family}))
    published = estimate(cli, tmp_path)["results"][0]
    assert [published[key] for key in ("cache_bytes", "state_bytes", "layers")] == [
        saved[key] for key in ("cache_bytes", "state_bytes", "layers")
    ]


@pytest.mark.parametrize(
    ("family", "changes"),
    [(family, {}) for family in WEIGHED.split()]
    + [
        ("gemma4_text", {"num_kv_shared_layers": 12, "use_double_wide_mlp": True}),
        ("llama4_text", {"interleave_moe_layer_step": 2}),
        ("nemotron_h", {"hybrid_override_pattern": 6 * "M-*EME", "moe_latent_size": 1024}),
        ("glm_moe_dsa", {"index_topk_freq": 4, "n_routed_experts": 8}),
        ("minimax_m3_vl_text", {"moe_layer_freq": [0, 1, 1] * 20, "num_local_experts": 8}),
    ],
)
def test_weights_at_full_size(cli, tmp_path, family, changes):
    config = default_config(family, tmp_path, **changes)
    with torch.device("meta"):
        parameters = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    found = estimate(cli, tmp_path)["results"][0]["fit"]["weight_bytes"]
    assert found == pytest.approx(2 * parameters, rel=0.002)


def check_sizes(report, config):
    model = meta_model(config)
    found = report["results"][0]
    cached, convolutions, states = cache_values(model)
    assert found["cache_bytes"] == 2 * cached
    assert found["state_bytes"] in [2 * convolutions + size * states for size in (2, 4)]
    if found["fit"] and not hasattr(config, "vision_config"):
        assert found["fit"]["weight_bytes"] == pytest.approx(2 * model.num_parameters(), rel=0.005)


@pytest.mark.parametrize("family", ASSUMED)
def test_an_unknown_type_with_plain_attention_is_sized_and_marked(cli, tmp_path, family):
    config = default_config(family, tmp_path, num_hidden_layers=4)
    report = estimate(cli, tmp_path, "--context", TOKENS)
    check_sizes(report, config)
    assert report["assumed"]
    assert "These sizes are assumed" in report["results"][0]["warnings"][0]


@pytest.mark.parametrize(("family", "key"), REFUSED.items())
def test_a_key_that_may_change_the_layout_is_named(cli, tmp_path, family, key):
    default_config(family, tmp_path)
    assert key in cli.refusal("estimate", tmp_path, "--preset", "fp8")


@pytest.mark.skipif(not os.environ.get("KVLENS_ALL_TYPES"), reason="KVLENS_ALL_TYPES is not set")
@pytest.mark.parametrize("family", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_no_type_is_sized_wrongly(cli, tmp_path, family):
    try:
        config = default_config(family, tmp_path)
    except Exception as error:  # noqa: BLE001
        pytest.skip(f"transformers has no default config for it: {error}")
    options = ["--preset", "none", "--gpu", "h100", "--context", TOKENS, "--json"]
    result = cli.attempt("estimate", tmp_path, *options)
    if result.returncode != 0:
        assert result.returncode == 2
        assert "is not supported, and its cache cannot be assumed" in result.stderr
        return
    try:
        check_sizes(json.loads(result.stdout), config)
    except (NotImplementedError, KeyError) as error:
        pytest.skip(f"transformers cannot run it on the meta device: {error!r}")
