import json

import pytest
import tokenizers
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny_models import CONFIGS, save_tiny_model

# More than the forward pass takes in one piece.
IDS = torch.randint(97, (600,), generator=torch.Generator().manual_seed(1)).tolist()


@pytest.fixture
def capture(cli, tmp_path):
    """Arguments that capture IDS into out.safetensors."""
    (tmp_path / "ids.json").write_text(json.dumps(IDS))
    return ["--token-ids", tmp_path / "ids.json", "-o", tmp_path / "out.safetensors"]


def run_transformers(folder, ids, device):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    # A cache made without the config keeps every token of a sliding layer too.
    cache = transformers.DynamicCache()
    with torch.no_grad():
        inputs = torch.tensor([ids], device=device)
        output = model.to(device)(inputs, past_key_values=cache, output_attentions=True)
    return cache.layers, output.attentions


def relative_error(actual, expected):
    return float((actual.float() - expected.cpu()).norm() / expected.norm())


def assert_matches_transformers(file, folder, ids, device="cpu", tolerance=1e-4):
    tensors = load_file(file)
    with safe_open(file, "pt") as opened:
        described = json.loads(opened.metadata()["kvlens"])["layers"]
    assert tensors["token_ids"].tolist() == ids
    positions = tensors["query_positions"]
    layers, attentions = run_transformers(folder, ids, device)
    assert len(layers) == len(described)
    for index, layer in enumerate(layers):
        keys, values, queries = (tensors[f"layers.{index}.{x}"] for x in ("key", "value", "query"))
        assert relative_error(keys, layer.keys[0]) < tolerance, index
        assert relative_error(values, layer.values[0]) < tolerance, index

        # The queries, the scale and the window must give the model's own attention weights.
        keys = keys.repeat_interleave(len(queries) // len(keys), 0)
        scores = queries.float() @ keys.float().mT * described[index]["scale"]
        distance = positions[:, None] - torch.arange(len(ids))
        hidden = (distance < 0) | (distance >= described[index].get("window", len(ids)))
        weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
        assert relative_error(weights, attentions[index][0][:, positions]) < 3 * tolerance, index


@pytest.mark.parametrize("name", CONFIGS)
def test_tiny_models_match_transformers(cli, capture, tmp_path, name, device):
    folder = save_tiny_model(name, tmp_path / "model")
    assert cli.json("capture", folder, *capture, "--device", device)["device"] == device
    assert_matches_transformers(capture[-1], folder, IDS, device)


def test_real_models_match_transformers(cli, tmp_path, hub_model, sample_text, device):
    name, folder = hub_model
    out = tmp_path / "out.safetensors"
    cli("capture", name, "--text", sample_text, "-o", out, "--device", device)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_matches_transformers(out, folder, tokenizer.encode(sample_text.read_text()).ids, device)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sixteen_bit_runs_stay_close(cli, capture, tmp_path, dtype, device):
    folder = save_tiny_model("qwen3", tmp_path / "model", torch.bfloat16)
    cli("capture", folder, *capture, "--dtype", dtype, "--device", device)
    assert load_file(capture[-1])["layers.0.key"].dtype == getattr(torch, dtype)
    assert_matches_transformers(capture[-1], folder, IDS, device, tolerance=0.05)


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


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
        ("mlp.up_proj.weight", torch.zeros(70, 48, dtype=torch.int8), "its type is I8"),
        ("self_attn.q_norm.weight", torch.ones(8), "has no use for it"),
    ],
)
def test_a_bad_tensor_is_named(cli, capture, tmp_path, name, tensor, problem):
    file = save_tiny_model("llama", tmp_path / "model") / "model.safetensors"
    tensors = {key: value.clone() for key, value in load_file(file).items()}
    save_file(tensors | {f"model.layers.1.{name}": tensor}, file)
    message = cli.refusal("capture", file.parent, *capture)
    assert f"model.safetensors: model.layers.1.{name}: " in message
    assert problem in message


def test_bad_token_ids_are_named(cli, capture, tmp_path):
    folder = save_tiny_model("gpt2", tmp_path / "model")
    capture[1].write_text("[1, 2, 97]")
    assert "ids.json: [2]: expected a whole number from 0 to 96" in cli.refusal(
        "capture", folder, *capture
    )
    capture[1].write_text(json.dumps([1] * 701))
    assert "more than the 700 that the model takes" in cli.refusal("capture", folder, *capture)


def test_a_hub_model_is_downloaded_once_and_then_found_offline(cli, tmp_path, hub_model):
    arguments = ["resolve", hub_model[0], "--preset", "fp8"]
    cache = {"HF_HUB_CACHE": str(tmp_path)}
    assert "did not deliver config.json" in cli.refusal(*arguments, **cache, HF_HUB_OFFLINE="1")
    assert cli.attempt(*arguments, **cache).returncode == 0
    assert not list(tmp_path.glob("*/snapshots/*/*.safetensors"))
    assert cli.attempt(*arguments, **cache, HF_HUB_OFFLINE="1").returncode == 0
