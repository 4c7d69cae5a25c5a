"""Each family's keys, values, attention and logits against transformers."""

import random
import shutil
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from exact_model import IDS, assert_capture_matches, relative_error, run_transformers
from tiny_models import (
    CONFIGS,
    MULTIMODAL,
    edit_config,
    edit_weights,
    save_multimodal_model,
    save_tiny_model,
)


@pytest.fixture
def assert_same(model_probe, ids_file, tmp_path, device):
    """Whether we make of one folder what transformers makes of another, or of the same."""

    def check(folder, reference=None, cache_tolerance=1e-4):
        capture, logits = tmp_path / "out.safetensors", tmp_path / "logits"
        model_probe("check", folder, ids_file, device, capture, logits)
        output = run_transformers(reference or folder, IDS)
        assert_capture_matches(capture, output, cache_tolerance)
        own = torch.from_numpy(np.fromfile(logits, np.float32)).view(len(IDS), -1)
        assert relative_error(own, output.logits[0]) < 1e-4

    return check


@pytest.mark.parametrize("name", CONFIGS)
def test_text_models(assert_same, tmp_path, name):
    assert_same(save_tiny_model(name, tmp_path / "model"))


@pytest.mark.parametrize("name", MULTIMODAL)
def test_the_text_part_of_multimodal_models(assert_same, tmp_path, name):
    assert_same(save_multimodal_model(name, tmp_path / "model"))


def random_layout(name, draw):
    def shuffled(items):
        return draw.sample(items, len(items))

    if name == "nemotron-h":
        return {"hybrid_override_pattern": "".join(shuffled(["*", *draw.choices("M*E-", k=5)]))}
    if name == "llama4":
        return {
            "no_rope_layers": draw.choices([0, 1], k=4),
            "moe_layers": draw.sample(range(4), 2),
            "attention_chunk_size": draw.choice([1, 64, 512, 599]),
        }
    kinds = ["sliding_attention", "full_attention"]
    owners = shuffled([*kinds, *draw.choices(kinds, k=2)])
    readers = [*draw.choices(kinds, k=draw.randrange(4)), "full_attention"]
    return {
        "layer_types": owners + readers,
        "num_hidden_layers": len(owners + readers),
        "num_kv_shared_layers": len(readers),
        "sliding_window": draw.choice([2, 511, 512]),
        "attention_k_eq_v": draw.random() < 0.5,
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["gemma4", "nemotron-h", "llama4"])
def test_random_orders_of_layers(assert_same, tmp_path, name, seed):
    layout = random_layout(name, random.Random(seed))
    assert_same(save_tiny_model(name, tmp_path / "model", changes=layout))


def test_trained_pythia(assert_same):
    try:
        folder = huggingface_hub.snapshot_download(
            "EleutherAI/pythia-160m", allow_patterns=["config.json", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"Pythia cannot be had: {error}")
    # Its scores are so large that transformers' own eager and SDPA values differ by 2e-4.
    assert_same(Path(folder), cache_tolerance=1e-3)


def test_other_layouts_of_the_same_tensors(assert_same, tmp_path):
    assert_same(save_multimodal_model("gemma3", tmp_path / "names", save_original_format=False))
    folder = save_tiny_model("qwen3-moe", tmp_path / "stacked", save_original_format=False)
    assert_same(folder)

    def transpose_experts(tensors):
        tensors.update({name: x.mT for name, x in tensors.items() if ".experts." in name})

    turned = shutil.copytree(folder, tmp_path / "turned")
    edit_weights(turned, transpose_experts)
    assert_same(turned, folder)


@pytest.mark.parametrize("name", ["minimax-m2", "nemotron-h", "gpt-neox", "qwen3.5-moe"])
def test_the_names_that_transformers_has_in_memory(assert_same, tmp_path, name):
    assert_same(save_tiny_model(name, tmp_path / "model", save_original_format=False))


def test_kimi_k25_as_it_is_published(assert_same, tmp_path):
    saved = save_multimodal_model("kimi_k25", tmp_path / "saved")
    folder = shutil.copytree(saved, tmp_path / "published")

    def rename(tensors):
        for name in [name for name in tensors if name.startswith("language_model.")]:
            tensors[name.replace(".blocks.", ".layers.")] = tensors.pop(name)

    def add_code(config):
        config["auto_map"] = {"AutoModel": "modeling_kimi_k25.KimiK25ForConditionalGeneration"}
        config["text_config"]["auto_map"] = {"AutoModel": "modeling_deepseek.DeepseekV3Model"}

    edit_weights(folder, rename)
    edit_config(folder, add_code)
    assert_same(folder, saved)


def split_experts(tensors, inputs_first):
    """As quantizers store them."""
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "experts.down_proj"))]:
        place, part = name.rsplit(".", 1)
        for index, stored in enumerate(tensors.pop(name)):
            matrix = stored.mT if inputs_first else stored
            parts = ["gate_proj", "up_proj"] if part == "gate_up_proj" else [part]
            for own, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                tensors[f"{place}.{index}.{own}.weight"] = rows.clone()


def publish_gemma4(tensors, config):
    del config["per_layer_config"]
    config["global_head_dim"] = 20
    for part in ("k_proj", "v_proj", "k_norm"):  # of a layer that reads another's cache
        tensors[f"model.layers.6.self_attn.{part}.weight"] = torch.ones(3)


def publish_gpt_neox(tensors, config):
    del config["rope_parameters"]
    config |= {"rotary_pct": 0.5, "rotary_emb_base": 500}
    assert "embed_out.weight" in tensors
    for extra in ("bias", "masked_bias", "rotary_emb.inv_freq"):
        tensors[f"gpt_neox.layers.1.attention.{extra}"] = torch.ones(3)


def publish_llama4(tensors, config):
    del config["layer_types"], config["moe_layers"]
    config |= {"no_rope_layers": [], "attn_temperature_tuning": 4}
    split_experts(tensors, inputs_first=True)


def publish_minimax(tensors, config):
    config.pop("partial_rotary_factor", None)
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    config |= {"rotary_dim": 10, "use_qk_norm": True, "scoring_func": "sigmoid"}
    config["auto_map"] = {"AutoModelForCausalLM": "modeling_minimax_m2.MiniMaxM2ForCausalLM"}
    assert "model.layers.0.block_sparse_moe.experts.0.w3.weight" in tensors


def publish_nemotron(tensors, config):
    del config["layers_block_type"]
    config |= {"hybrid_override_pattern": "M*E-M*E", "num_hidden_layers": 7, "rope_theta": 10000}
    config["auto_map"] = {"AutoModelForCausalLM": "modeling_nemotron_h.NemotronHForCausalLM"}
    assert "backbone.layers.2.mixer.experts.0.up_proj.weight" in tensors


def publish_qwen3_next(tensors, config):
    to_version_4(config)
    config["full_attention_interval"] = 2
    tensors["mtp.layers.0.self_attn.q_proj.weight"] = torch.ones(3)


PUBLISHED = {
    "gemma4": publish_gemma4,
    "gemma4-moe": lambda tensors, _: split_experts(tensors, inputs_first=False),
    "gpt-neox": publish_gpt_neox,
    "llama4": publish_llama4,
    "minimax-m2": publish_minimax,
    "ministral": lambda _, config: config.update(model_type="mistral"),
    "nemotron-h": publish_nemotron,
    "qwen3-next": publish_qwen3_next,
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_checkpoints_as_they_are_published(assert_same, tmp_path, name):
    saved = save_tiny_model(name, tmp_path / "saved")
    folder = shutil.copytree(saved, tmp_path / "published")
    publish = PUBLISHED[name]
    edit_weights(folder, lambda tensors: edit_config(folder, partial(publish, tensors)))
    assert_same(folder, saved)


@pytest.mark.parametrize("name", ["qwen3-moe", "llama4-interleaved"])
def test_experts_that_are_too_large_for_a_cpu_to_batch(assert_same, tmp_path, name):
    width = "intermediate_size" if "llama4" in name else "moe_intermediate_size"
    assert_same(save_tiny_model(name, tmp_path / "model", changes={width: 250}))


def test_many_experts_of_which_a_few_get_most_tokens(assert_same, tmp_path):
    sizes = {"n_routed_experts": 96, "num_experts_per_tok": 6, "moe_intermediate_size": 8}
    assert_same(save_tiny_model("glm4-moe", tmp_path / "model", changes=sizes))


def to_version_4(config):
    rope = config.pop("rope_parameters")
    config.pop("layer_types", None)
    if "full_attention" in rope:
        config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        config["sliding_window_pattern"] = 3
        rope = rope["full_attention"]
    for key in ("rope_theta", "partial_rotary_factor"):
        if key in rope:
            config[key] = rope.pop(key)
    rope["type"] = rope.pop("rope_type").replace("longrope", "su")
    config["rope_scaling"] = None if rope["type"] == "default" else rope
    if config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    if config["model_type"] == "deepseek_v3":
        config |= {"auto_map": {"AutoModel": "modeling_deepseek.Model"}, "model_type": "kimi_k2"}


@pytest.mark.parametrize(
    "name", ["qwen3-moe", "glm4-moe", "deepseek-v3", "gemma2", "gemma3", "phi3-long", "gpt-oss"]
)
def test_configs_of_transformers_4(assert_same, tmp_path, name):
    folder = save_tiny_model(name, tmp_path / "model")
    older = shutil.copytree(folder, tmp_path / "older")
    edit_config(older, to_version_4)
    assert_same(older, folder)


@pytest.mark.parametrize("scale_type", [torch.float32, torch.uint8])
def test_fp8_blocks_with_ragged_edges_and_a_draft_layer(assert_same, tmp_path, scale_type):
    rows, columns = 16, 20
    plain = save_tiny_model("deepseek-v3", tmp_path / "plain")
    folder = shutil.copytree(plain, tmp_path / "fp8")
    stored = {"model.layers.3.eh_proj.weight": torch.zeros(48, 96)}

    def quantize(tensors):
        for name, weight in tensors.items():
            if "_proj" not in name or weight.ndim != 2:
                continue
            blocks = -(-weight.shape[0] // rows), -(-weight.shape[1] // columns)
            scales = 2.0 ** torch.randint(-8, -4, blocks)
            if scale_type == torch.float32:
                scales *= 1 + torch.rand(blocks)
            each = torch.kron(scales, torch.ones(rows, columns))[: len(weight), : weight.shape[1]]
            stored[name] = (weight / each).to(torch.float8_e4m3fn)
            stored[f"{name}_scale_inv"] = (
                scales if scale_type == torch.float32 else (scales.log2() + 127).to(scale_type)
            )
            weight.copy_(stored[name].float() * each)

    edit_weights(plain, quantize)
    edit_weights(folder, lambda tensors: tensors.update(stored))
    method = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [rows, columns]}
    edit_config(folder, lambda config: config.update(quantization_config=method))
    assert_same(folder, plain)


def test_mxfp4_experts(assert_same, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    plain = save_tiny_model("gpt-oss", tmp_path / "plain")
    folder = shutil.copytree(plain, tmp_path / "mxfp4")
    unpacked = {}
    torch.manual_seed(1)  # with these weights, no token's choice of experts is a tie

    def pack(tensors):
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(120, 125, blocks.shape[:-1], dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            unpacked[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)

    edit_weights(folder, pack)
    edit_config(folder, lambda config: config.update(quantization_config={"quant_method": "mxfp4"}))
    edit_weights(plain, lambda tensors: tensors.update(unpacked))
    assert len(unpacked) == 6
    assert_same(folder, plain)
