"""GGUFs that the gguf package writes: sized, run and refused. None of this needs llama.cpp."""

import shutil
import struct

import gguf
import numpy as np
import pytest
from gguf_models import add_ascii_vocabulary, assert_runs_alike, gguf_parts, write_gguf
from tiny_models import CONFIGS, SHAPE, random_model
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

Type = gguf.GGMLQuantizationType
LLAMA_8B = {
    "block_count": 32,
    "context_length": 8192,
    "embedding_length": 4096,
    "attention.head_count": 32,
    "attention.head_count_kv": 8,
}
WIDE = SHAPE | {"hidden_size": 96, "intermediate_size": 64, "head_dim": 16, "attention_bias": True}


def estimate(cli, model):
    """For one sequence of 8,192 tokens in q8_0."""
    flags = ["--preset", "q8_0", "--gpu", "rtx4090", "--context", 8192]
    return cli.json("estimate", model, *flags)["results"][0]


def token_bytes(cli, model):
    return estimate(cli, model)["cache_bytes"] / 8192


def evaluation_refusal(cli, model, ids_file):
    return cli.refusal("evaluate", model, "--preset", "q8_0", "--token-ids", ids_file)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The folder, keys and tensors of a model whose rows are whole blocks of 32."""
    folder = tmp_path_factory.mktemp("llama")
    random_model("llama", WIDE).save_pretrained(folder)
    return folder, *gguf_parts(folder, "llama")


@pytest.fixture
def alike(model_probe, ids_file, device):
    return lambda *models: assert_runs_alike(model_probe, ids_file, device, *models)


def test_a_bare_header_is_sized_but_not_run(cli, tmp_path, ids_file):
    model = write_gguf(tmp_path / "small.gguf", "llama", LLAMA_8B, edit=lambda writer: None)
    assert token_bytes(cli, model) == 69_632
    assert "has a header but no tensors" in evaluation_refusal(cli, model, ids_file)


@pytest.mark.parametrize(
    ("architecture", "keys", "numbers"),
    [
        ("a-new-model", {"logit_scale": 0.5, "expert_count": 8}, 32 * 8 * 256),
        ("qwen3", {"attention.key_length": 64, "attention.value_length": 64}, 32 * 8 * 128),
        ("phi3", {"attention.sliding_window": 2047}, 32 * 8 * 256),  # llama.cpp ignores it
        ("glm4moe", {"nextn_predict_layers": 2}, 30 * 8 * 256),
        # Without the keys of MLA, llama.cpp caches every head.
        ("deepseek2", {"attention.key_length": 192, "attention.value_length": 128}, 32 * 8 * 320),
    ],
)
def test_numbers_cached_for_a_token(cli, tmp_path, architecture, keys, numbers):
    model = write_gguf(tmp_path / "m.gguf", architecture, LLAMA_8B | keys)
    assert token_bytes(cli, model) == numbers * 34 / 32


@pytest.mark.parametrize(
    ("architecture", "keys", "message"),
    [
        ("a-new-model", {"attention.sliding_window": 512}, "a-new-model.attention.sliding_window"),
        (
            "a-new-model",
            {"ssm.state_size": 16},
            "a-new-model.ssm.state_size: KV Lens does not know",
        ),
        (
            "a-new-model",
            {"attention.head_count_kv": [8, 0] * 16},
            "head_count_kv: heads that differ",
        ),
        ("llama", {"attention.head_count_kv": 5}, "llama.attention.head_count_kv: 5 KV heads"),
        ("llama", {"attention.key_length": 4096}, "llama.attention.key_length: expected"),
        ("llama", {"block_count": "many"}, "llama.block_count: expected a whole number"),
        ("clip", {}, "holds a projector"),
        ("llama", {"general.type": "adapter"}, "holds a LoRA adapter"),
        ("", {"general.type": "imatrix"}, "holds an importance matrix"),
        ("qwen3", {"pooling_type": 3}, "holds an embedding"),
        ("bert", {"attention.causal": False}, "holds an embedding"),
        ("llama", {"general.alignment": 48}, "general.alignment: this must be a power of 2"),
    ],
)
def test_refusals_name_the_key(cli, tmp_path, architecture, keys, message):
    model = write_gguf(tmp_path / "m.gguf", architecture, LLAMA_8B | keys)
    assert message in cli.refusal("estimate", model, "--preset", "q8_0")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file[:100], "ends inside its header"),
        (lambda file: bytes(len(file)), "starts with zeros"),
        (lambda file: b"<!DOCTYPE html>", "a web page"),
        (lambda file: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda file: b"GGUF\1\0\0\0" + file[8:], "version 1"),
        (lambda file: file[:8] + struct.pack("<Q", 2**62) + file[16:], f"claims {2**62} tensors"),
        (lambda file: file.replace(b"block_count", b"block_cOunt"), "llama.block_count: missing"),
    ],
)
def test_broken_files(cli, tmp_path, spoil, message):
    model = write_gguf(tmp_path / "m.gguf", "llama", LLAMA_8B)
    model.write_bytes(spoil(model.read_bytes()))
    assert message in cli.refusal("estimate", model, "--preset", "q8_0")


def test_big_endian(cli, tmp_path):
    model = write_gguf(tmp_path / "m.gguf", "llama", LLAMA_8B, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in cli.refusal("estimate", model, "--preset", "q8_0")


def test_weights_are_sized_without_other_towers_even_while_they_download(
    cli, llama, tmp_path, ids_file
):
    _, keys, tensors = llama
    tower = {"v.blk.0.attn_q.weight": np.ones((64, 64), np.float32)}
    model = write_gguf(tmp_path / "m.gguf", "llama", keys, tensors | tower)
    flags = ["--preset", "fp8", "--gpu", "h100"]
    whole = cli.json("estimate", model, *flags)["results"]
    assert whole[0]["fit"]["weight_bytes"] == sum(tensor.nbytes for tensor in tensors.values())
    model.write_bytes(model.read_bytes()[:50_000])
    assert cli.json("estimate", model, *flags)["results"] == whole
    assert "the file is truncated: it has 48.8 KiB of" in evaluation_refusal(cli, model, ids_file)


def test_splits(cli, alike, llama, tmp_path, ids_file):
    folder, keys, tensors = llama
    options = {"split_max_tensors": 20, "small_first_shard": True}
    write_gguf(tmp_path / "m.gguf", "llama", keys, tensors, **options)
    first, second, *_, last = sorted(tmp_path.glob("m-*.gguf"))
    alike(folder, second)

    renamed = shutil.copy(first, tmp_path / "renamed.gguf")
    assert "Keep the endings" in cli.refusal("estimate", renamed, "--preset", "q8_0")
    last.unlink()
    assert f"{last}: this split is missing" in evaluation_refusal(cli, first, ids_file)
    shutil.copy(second, last)
    assert "its header says that it is split 2 of" in evaluation_refusal(cli, first, ids_file)


def test_version_2_and_another_alignment(alike, llama, tmp_path):
    def align(writer):
        add_ascii_vocabulary(writer)
        writer.add_custom_alignment(4096)

    folder, keys, tensors = llama
    model = write_gguf(tmp_path / "m.gguf", "llama", keys, tensors, align)
    model.write_bytes(b"GGUF\2" + model.read_bytes()[5:])
    alike(folder, model)


def test_packed_rows_are_put_back_in_order(alike, llama, tmp_path):
    _, keys, tensors = llama
    kinds = {"attn_q": Type.Q4_0, "attn_k": Type.Q5_1, "token_embd": Type.Q8_0}
    packed = {
        name: (tensor, kinds.get(name.split(".")[-2], Type.Q8_0)) if tensor.ndim == 2 else tensor
        for name, tensor in tensors.items()
    }
    expanded = {
        name: gguf.dequantize(gguf.quantize(*tensor), tensor[1])
        if type(tensor) is tuple
        else tensor
        for name, tensor in packed.items()
    }
    alike(
        write_gguf(tmp_path / "expanded.gguf", "llama", keys, expanded),
        write_gguf(tmp_path / "packed.gguf", "llama", keys, packed),
    )


@pytest.mark.parametrize(
    ("name", "architecture", "changes", "own_keys"),
    [
        ("llama3-rope", "llama", {}, {}),
        ("gpt2", "gpt2", {}, {}),
        ("qwen3-moe", "qwen3moe", {}, {}),
        (
            "qwen3-yarn",
            "qwen3",
            {},
            {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": 256}
            | {"rope.scaling.factor": 8.0},
        ),
        (
            "gemma3",
            "gemma3",
            {"query_pre_attn_scalar": 20},
            {"rope.scaling.factor": 8.0, "attention.sliding_window_pattern": 3},
        ),
    ],
)
def test_a_gguf_runs_as_its_checkpoint(alike, tmp_path, name, architecture, changes, own_keys):
    family, settings = CONFIGS[name]
    model = random_model(family, settings | changes)
    model.save_pretrained(tmp_path / "model")
    keys, tensors = gguf_parts(tmp_path / "model", architecture)
    if name == "llama3-rope":
        plain = 500_000.0 ** -(np.arange(0, 32, 2) / 32)
        scaled = ROPE_INIT_FUNCTIONS["llama3"](model.config)[0].numpy()
        tensors["rope_freqs.weight"] = (plain / scaled).astype(np.float32)
    alike(
        tmp_path / "model", write_gguf(tmp_path / "m.gguf", architecture, keys | own_keys, tensors)
    )


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({}, {"blk.1.attn_k.weight": None}, "has no tensor blk.1.attn_k.weight"),
        ({}, {"blk.1.ffn_up.weight": (32, 96)}, "but the GGUF's header implies [64, 96]"),
        ({}, {"blk.1.attn_gate.weight": (96, 64)}, "blk.1.attn_gate.weight: KV Lens does not know"),
        ({"logit_scale": 0.5}, {}, "llama.logit_scale: this setting is not supported"),
        (
            {"rope.scaling.type": "cubic", "rope.scaling.factor": 2.0},
            {},
            "llama.rope.scaling.type: 'cubic' is not supported",
        ),
    ],
)
def test_what_cannot_be_run_is_named_as_in_the_file(
    cli, llama, tmp_path, ids_file, keys, tensors, message
):
    edited = llama[2] | {
        name: shape and np.ones(shape, np.float32) for name, shape in tensors.items()
    }
    kept = {name: tensor for name, tensor in edited.items() if tensor is not None}
    model = write_gguf(tmp_path / "m.gguf", "llama", llama[1] | keys, kept)
    cli("estimate", model, "--preset", "fp8")
    assert message in evaluation_refusal(cli, model, ids_file)
