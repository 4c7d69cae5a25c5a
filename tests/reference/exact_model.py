"""Holds captures and logits against transformers, in float32 with eager attention."""

import json

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file

# More than the forward pass takes in one piece.
IDS = torch.randint(97, (600,), generator=torch.Generator().manual_seed(1)).tolist()


def load_model(folder, attention="eager"):
    is_multimodal = "text_config" in json.loads((folder / "config.json").read_text())
    kind = (
        transformers.AutoModelForImageTextToText
        if is_multimodal
        else transformers.AutoModelForCausalLM
    )
    options = {"attn_implementation": attention, "experts_implementation": "eager"}
    return kind.from_pretrained(folder, dtype=torch.float32, **options)


class WholeCache(transformers.DynamicCache):
    """Keeps every token of a sliding or chunked layer too."""

    def __init__(self, model):
        super().__init__(config=model.config)
        self.layers = [
            transformers.DynamicLayer() if getattr(layer, "is_sliding", False) else layer
            for layer in self.layers
        ]


@torch.no_grad()
def run_transformers(folder, ids, device="cpu"):
    model = load_model(folder).to(device)
    return model(
        input_ids=torch.tensor([ids], device=device),
        past_key_values=WholeCache(model),
        output_attentions=True,
    )


def relative_error(actual, expected):
    return float((actual.float() - expected.cpu()).norm() / expected.norm())


def described_layers(file):
    with safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["kvlens"])["layers"]


def readers_of(layer):
    """The layers that attend over a captured layer's cache, itself first."""
    return [layer["index"], *(reader["index"] for reader in layer.get("readers", []))]


def attention_weights(tensors, layer, keys, values, reader=None):
    """Of a captured layer's queries over these keys and values, by what its metadata says."""
    queries = tensors[f"layers.{reader or layer['index']}.query"].double()
    keys = (torch.cat([keys, values], -1) if "mla" in layer else keys).double()
    scores = queries @ keys.repeat_interleave(len(queries) // len(keys), 0).mT * layer["scale"]
    if cap := layer.get("cap"):
        scores = cap * (scores / cap).tanh()
    positions, tokens = tensors["query_positions"][:, None], torch.arange(keys.shape[1])
    window = layer.get("window", len(tokens))
    first = positions // window * window if layer.get("chunked") else positions + 1 - window
    hidden = (tokens > positions) | (tokens < first)
    sinks = tensors.get(f"layers.{layer['index']}.sinks", torch.tensor([-torch.inf]))
    sinks = sinks[:, None, None].expand(*scores.shape[:2], 1)
    return torch.cat([scores.masked_fill(hidden, -torch.inf), sinks], -1).softmax(-1)


def assert_capture_matches(file, output, tolerance=1e-4):
    tensors = load_file(file)
    described = described_layers(file)
    caches = {
        index: layer
        for index, layer in enumerate(output.past_key_values.layers)
        if getattr(layer, "keys", None) is not None
    }
    assert [layer["index"] for layer in described] == list(caches)
    attending = sorted(index for layer in described for index in readers_of(layer))
    weights = dict(zip(attending, output.attentions, strict=True))
    for layer, cached in zip(described, caches.values(), strict=True):
        keys, values = (tensors[f"layers.{layer['index']}.{side}"] for side in ("key", "value"))
        assert relative_error(keys, cached.keys[0]) < tolerance, layer["index"]
        assert relative_error(values, cached.values[0]) < tolerance, layer["index"]
        for reader in readers_of(layer):
            own = attention_weights(tensors, layer, keys, values, reader)[..., :-1]
            expected = weights[reader][0][:, tensors["query_positions"]]
            assert relative_error(own, expected) < 3 * tolerance, reader


def assert_matches_transformers(file, folder, ids, device="cpu", tolerance=1e-4):
    assert load_file(file)["token_ids"].tolist() == ids
    assert_capture_matches(file, run_transformers(folder, ids, device), tolerance)
