import json

import pytest
import tokenizers
import torch
from exact_model import IDS, assert_matches_transformers
from safetensors.torch import load_file
from tiny_models import MIXED_FAMILIES, edit_config, edit_weights, save_tiny_model


@pytest.fixture
def capture(ids_file, tmp_path):
    """Arguments that capture IDS into out.safetensors."""
    return ["--token-ids", ids_file, "-o", tmp_path / "out.safetensors"]


def test_real_models_match_transformers(cli, tmp_path, hub_model, sample_text, device):
    name, folder = hub_model
    out = tmp_path / "out.safetensors"
    cli("capture", name, "--text", sample_text, "-o", out, "--device", device)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_matches_transformers(out, folder, tokenizer.encode(sample_text.read_text()).ids, device)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", ["qwen2-windows", "deepseek-v3", "gpt-oss", *MIXED_FAMILIES])
def test_more_tokens_than_cuda_takes_in_one_piece(cli, capture, tmp_path, name):
    folder = save_tiny_model(name, tmp_path / "model", changes={"max_position_embeddings": 12000})
    capture[1].write_text(json.dumps(IDS * 19))
    cli("capture", folder, *capture, "--device", "cuda")
    assert_matches_transformers(capture[-1], folder, IDS * 19, "cuda", tolerance=1e-3)


@pytest.mark.parametrize(
    ("name", "dtype"), [("qwen3", "bfloat16"), ("qwen3", "float16"), ("gemma2", "bfloat16")]
)
def test_sixteen_bit_runs_stay_close(cli, capture, tmp_path, name, dtype, device):
    folder = save_tiny_model(name, tmp_path / "model", torch.bfloat16)
    cli("capture", folder, *capture, "--dtype", dtype, "--device", device)
    assert load_file(capture[-1])["layers.0.key"].dtype == getattr(torch, dtype)
    assert_matches_transformers(capture[-1], folder, IDS, device, tolerance=0.05)


def test_shards_with_a_transformers_4_config(cli, capture, tmp_path):
    folder = save_tiny_model(
        "llama3-rope", tmp_path / "model", torch.float16, max_shard_size="40KB"
    )
    assert len(list(folder.glob("*.safetensors"))) > 2

    def to_version_4(config):
        config["rope_scaling"] = config.pop("rope_parameters")
        config["rope_theta"] = config["rope_scaling"].pop("rope_theta")

    edit_config(folder, to_version_4)
    cli("capture", folder, *capture)
    assert_matches_transformers(capture[-1], folder, IDS)


def test_tokens_and_queries_can_be_chosen(cli, capture, tmp_path):
    folder = save_tiny_model("gpt2", tmp_path / "model")
    report = cli.json("capture", folder, *capture, "--tokens", 40, "--queries", 4)
    assert report["warnings"] == ["Only the first 40 of 600 tokens were used."]
    assert load_file(capture[-1])["query_positions"].tolist() == [24, 29, 34, 39]
    cli("capture", folder, *capture, "--tokens", 1, "--queries", 0)
    assert "layers.0.query" not in load_file(capture[-1])


def test_a_missing_or_truncated_shard_is_named(cli, capture, tmp_path):
    folder = save_tiny_model("llama", tmp_path / "model", max_shard_size="40KB")
    shard = sorted(folder.glob("*.safetensors"))[1]
    shard.write_bytes(shard.read_bytes()[:-10])
    message = cli.refusal("capture", folder, *capture)
    assert shard.name in message
    assert "truncated" in message
    shard.unlink()
    assert f"{shard.name}: this shard is missing" in cli.refusal("capture", folder, *capture)
    assert not capture[-1].exists()


@pytest.mark.parametrize(
    ("name", "tensor", "problem"),
    [
        ("mlp.up_proj.weight", torch.zeros(70, 47), "[70, 47], but config.json implies [70, 48]"),
        ("mlp.up_proj.weight", torch.full((70, 48), torch.nan), "NaN"),
        ("mlp.up_proj.weight", torch.zeros(70, 48, dtype=torch.int8), "its dtype is I8"),
        ("self_attn.q_norm.weight", torch.ones(8), "does not use it"),
    ],
)
def test_a_bad_tensor_is_named(cli, capture, tmp_path, name, tensor, problem):
    folder = save_tiny_model("llama", tmp_path / "model")
    edit_weights(folder, lambda tensors: tensors.update({f"model.layers.1.{name}": tensor}))
    message = cli.refusal("capture", folder, *capture)
    assert f"model.safetensors: model.layers.1.{name}: " in message
    assert problem in message


def test_pickles_are_refused_with_the_way_to_convert_them(cli, capture, tmp_path):
    folder = save_tiny_model("llama", tmp_path / "model")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert "save_pretrained" in cli.refusal("capture", folder, *capture)
    pickle = folder / "pytorch_model.bin"
    assert "save_pretrained" in cli.refusal("resolve", pickle, "--preset", "fp8")


def test_bad_token_ids_are_named(cli, capture, tmp_path):
    folder = save_tiny_model("gpt2", tmp_path / "model")
    capture[1].write_text("[1, 2, 97]")
    assert "ids.json: [2]: expected a whole number from 0 to 96" in cli.refusal(
        "capture", folder, *capture
    )
    capture[1].write_text(json.dumps([1] * 701))
    assert "exceed the model's maximum context of 700" in cli.refusal("capture", folder, *capture)


def test_a_hub_model_is_downloaded_once_and_then_found_offline(cli, tmp_path, hub_model):
    arguments = ["resolve", hub_model[0], "--preset", "fp8"]
    cache = {"HF_HUB_CACHE": str(tmp_path)}
    assert "config.json could not be downloaded" in cli.refusal(
        *arguments, **cache, HF_HUB_OFFLINE="1"
    )
    assert cli.attempt(*arguments, **cache).returncode == 0
    assert not list(tmp_path.glob("*/snapshots/*/*.safetensors"))
    assert cli.attempt(*arguments, **cache, HF_HUB_OFFLINE="1").returncode == 0
