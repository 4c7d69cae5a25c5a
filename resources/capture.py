#!/usr/bin/env python3
"""Writes a KV Lens capture of any causal model that transformers 5 runs, hybrids included.

Example: python capture.py Qwen/Qwen3-Next-80B-A3B-Instruct --text notes.txt -o next.safetensors
"""

import argparse
import itertools
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers.utils.hub import cached_file

# What an attention module stores beside its weights: masks, frequencies and the cache's scales.
ATTENTION_EXTRA = re.compile(
    r"bias|masked_bias|rotary_emb\.inv_freq|prob_(output_)?scale"
    r"|(kv_|(attn\.)?[qkv]_|(q|k|v)_proj\.(\4_|output_)|(qk)?qkv_proj\.[kv]_|[kv]_cache\.|q\.)"
    r"(scale|zero_point)"
)
MASK_64 = 2**64 - 1


class StoredTensor(NamedTuple):
    file: Path
    dtype: str
    offset: int
    size: int


def is_attention_extra(name: str) -> bool:
    modules = ("attn.", ".attention.", ".mixer.")
    return any(ATTENTION_EXTRA.fullmatch(name.partition(module)[2]) for module in modules)


def stored_weights(folder: Path) -> dict[str, StoredTensor]:
    """Where each tensor of a checkpoint lies, by ascending name."""
    files = {"model.safetensors"}
    if not (folder / "model.safetensors").exists():
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        files = set(index["weight_map"].values())
    tensors = {}
    for path in (folder / file for file in files):
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
        for name, entry in header.items():
            if name != "__metadata__" and not is_attention_extra(name):
                begin, end = entry["data_offsets"]
                tensors[name] = StoredTensor(path, entry["dtype"], 8 + length + begin, end - begin)
    return dict(sorted(tensors.items()))


def mt19937_64() -> Iterator[int]:
    """C++'s `std::mt19937_64`, with its default seed."""
    state = [5489]
    for i in range(1, 312):
        state.append((6364136223846793005 * (state[-1] ^ state[-1] >> 62) + i) & MASK_64)
    for i in itertools.cycle(range(312)):
        x = state[i] >> 31 << 31 | state[(i + 1) % 312] & (2**31 - 1)
        x = state[i] = state[(i + 156) % 312] ^ x >> 1 ^ (x & 1) * 0xB5026F5AA96619E9
        x ^= x >> 29 & 0x5555555555555555
        x ^= x << 17 & 0x71D67FFFEDA60000
        x ^= x << 37 & 0xFFF7EEE000000000
        yield x ^ x >> 43


def weights_id(weights: dict[str, StoredTensor]) -> str:
    """The hash that docs/formats.md describes, as `weights_id_of` computes it."""
    tensors = [tensor for name, tensor in weights.items() if not name.endswith("lm_head.weight")]
    wanted = 2048
    most_bytes = 2**23 // min(max(len(tensors), 1), wanted)
    digest = 0xCBF29CE484222325
    for seen, (tensor, random) in enumerate(zip(tensors, mt19937_64(), strict=False)):
        if random % (len(tensors) - seen) >= wanted:
            continue
        wanted -= 1
        count = min(tensor.size, most_bytes)
        with tensor.file.open("rb") as file:
            file.seek(tensor.offset + (tensor.size - count) // 2)
            for byte in file.read(count):
                digest = (digest ^ byte) * 0x100000001B3 & MASK_64
    return f"{digest:016x}"


def weight_facts(folder: Path, layer_count: int, ties_embeddings: bool) -> dict[str, Any]:
    """The weights' id, and the bytes that a server holds of them."""
    try:
        weights = stored_weights(folder)
    except OSError:  # transformers found them elsewhere
        return {}
    facts: dict[str, Any] = {"weights_id": weights_id(weights)}
    for name, tensor in weights.items():
        if ties_embeddings and name.endswith("lm_head.weight"):
            continue
        layer = re.match(
            r"(?:model|model\.language_model|language_model\.model)\.layers\.(\d+)", name
        )
        is_draft = name.startswith(("mtp.", "model.mtp")) or (
            layer and int(layer[1]) >= layer_count
        )
        is_narrowed = tensor.dtype == "F32" and "scale" not in name  # engines serve it in 16 bits
        field = "draft_weight_bytes" if is_draft else "weight_bytes"
        facts[field] = facts.get(field, 0) + (tensor.size // 2 if is_narrowed else tensor.size)
    return facts


def attention_weights(
    query: Tensor,
    key: Tensor,
    positions: Tensor,
    layer_metadata: dict[str, Any],
    sinks: Tensor | None,
) -> Tensor:
    """What KV Lens will make of a layer's tensors and metadata."""
    scores: Tensor = query.float() @ key.float().repeat_interleave(len(query) // len(key), 0).mT
    scores *= layer_metadata["scale"]
    if cap := layer_metadata.get("cap"):
        scores = cap * (scores / cap).tanh()
    own, tokens = positions[:, None], torch.arange(key.shape[1])
    window = layer_metadata.get("window") or key.shape[1]
    first = own // window * window if layer_metadata.get("chunked") else own + 1 - window
    hidden = (tokens < first) | (tokens > own)
    total = scores.masked_fill_(hidden, -torch.inf).logsumexp(-1, keepdim=True)
    return (scores - (total if sinks is None else total.logaddexp(sinks[:, None, None]))).exp()


class Recorder:
    """Sees what each layer caches, and what its attention is then given."""

    def __init__(self, model: Any, positions: Tensor) -> None:
        self.names = {module: name for name, module in model.named_modules()}
        self.layer_types = getattr(model.config.get_text_config(), "layer_types", None) or []
        self.positions = positions
        self.tensors: dict[str, Tensor] = {}
        self.layers: dict[int, dict[str, Any]] = {}
        self.unread: int | None = None  # the layer that cached last, until it attends

    def keep(self, index: int, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.tensors[f"layers.{index}.{name}"] = tensor.cpu().contiguous().clone()

    def cached(self, cache: Any, index: int, key: Tensor, value: Tensor) -> None:
        self.keep(index, key=key[0], value=value[0])
        window = getattr(cache.layers[index], "sliding_window", None)
        self.layers[index] = {"index": index, "window": window}
        if self.layer_types[index : index + 1] == ["chunked_attention"]:
            self.layers[index]["chunked"] = True
        self.unread = index

    def owner_of(self, key: Tensor) -> int | None:
        """The latest layer that cached these keys."""
        owners = (i for i in reversed(self.layers) if key.equal(self.tensors[f"layers.{i}.key"]))
        return next(owners, None)

    def attended(
        self, module: Any, query: Tensor, key: Tensor, weights: Tensor, given: dict[str, Any]
    ) -> None:
        index, self.unread = self.unread, None
        if index is not None:
            self.layers[index] |= {
                "module": self.names[module],
                "scale": given.get("scaling") or query.shape[-1] ** -0.5,
                "cap": given.get("softcap"),
            }
            if indexer := getattr(module, "indexer", None):
                self.layers[index]["sparse"] = {
                    "indexer_dim": getattr(indexer, "head_dim", 0),
                    "top_k": getattr(indexer, "index_topk", 0),
                }
            self.keep_queries(index, index, module, query, weights)
        elif (owner := self.owner_of(key[0].cpu())) is not None and hasattr(module, "layer_idx"):
            reader = {"index": module.layer_idx, "module": self.names[module]}
            self.layers[owner].setdefault("readers", []).append(reader)
            self.keep_queries(module.layer_idx, owner, module, query, weights)

    def keep_queries(
        self, index: int, owner: int, module: Any, query: Tensor, weights: Tensor
    ) -> None:
        layer_metadata = self.layers[owner]
        key, value = (self.tensors[f"layers.{owner}.{side}"] for side in ("key", "value"))
        query = query[0][:, self.positions]
        if key.shape[-1] == getattr(module, "kv_lora_rank", None) and len(key) == 1:
            plain = query.shape[-1] - value.shape[-1]
            expansion = module.kv_b_proj(torch.eye(key.shape[-1]).to(query))
            expansion = expansion.mT.unflatten(0, (len(query), -1))
            query = torch.cat([query[..., :plain] @ expansion[:, :plain], query[..., plain:]], -1)
            key = torch.cat([key, value], -1)
            layer_metadata["mla"] = {"key_dim": plain, "value_dim": expansion.shape[1] - plain}
        sinks = getattr(module, "sinks", None)
        sinks = None if sinks is None else sinks.cpu().float()
        if query.shape[-1] != key.shape[-1] or (index != owner and sinks is not None):
            return
        # Queries are kept only if they give the model's own weights, which ALiBi, say, would not.
        expected = weights[0][:, self.positions].cpu().float()
        found = attention_weights(query.cpu(), key, self.positions, layer_metadata, sinks)
        tolerance = 1e-3 if query.dtype == torch.float32 else 0.1
        if (found - expected).norm() <= tolerance * expected.norm():
            self.keep(index, query=query, **({} if sinks is None else {"sinks": sinks}))

    def drop_partial_queries(self) -> list[int]:
        """A cache's error needs the queries of all who read it. Gives the layers that lack some."""
        lacking = []
        for index, layer in self.layers.items():
            readers = [index, *(reader["index"] for reader in layer.get("readers", []))]
            names = [f"layers.{i}.query" for i in readers]
            if not all(name in self.tensors for name in names):
                lacking.append(index)
                self.tensors = {key: kept for key, kept in self.tensors.items() if key not in names}
        return lacking

    def run(self, model: Any, ids: Tensor) -> Any:
        update = transformers.Cache.update
        choose = transformers.AttentionInterface.get_interface

        def seen_update(
            cache: Any,
            key_states: Tensor,
            value_states: Tensor,
            layer_idx: int,
            *rest: Any,
            **more: Any,
        ) -> Any:
            stored = update(cache, key_states, value_states, layer_idx, *rest, **more)
            self.cached(cache, layer_idx, key_states, value_states)
            return stored

        def seen_choice(*choice: Any) -> Callable[..., Any]:
            def attend(module: Any, query: Tensor, key: Tensor, *rest: Any, **given: Any) -> Any:
                output, weights = choose(*choice)(module, query, key, *rest, **given)
                self.attended(module, query, key, weights, given)
                return output, weights

            return attend

        with (
            mock.patch.object(transformers.Cache, "update", seen_update),
            mock.patch.object(transformers.AttentionInterface, "get_interface", seen_choice),
            torch.no_grad(),
        ):
            return getattr(model(ids.to(model.device), use_cache=True), "past_key_values", None)


def has_state(layer: Any) -> bool:
    """Whether the model used this layer of its cache. An MLP's is there, but stays empty."""
    return any(state is not None for state in getattr(layer, "conv_states", {}).values())


def is_capture(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
    except (SafetensorError, OSError):
        return False
    has_keys = any(re.fullmatch(r"layers\.\d+\.key", name) for name in names)
    return has_keys and "kvlens_study" not in metadata


def output_problem(output: Path) -> str | None:
    """Why `output` may not be written, if it may not."""
    target = output.resolve()
    # The name alone decides, since a new model.safetensors would hide a sharded model's weights.
    if re.search(r"/models--[^/]+/(blobs|snapshots|refs|trees|kvlens)/", str(target)) or any(
        re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors|.*\.(json|jinja)", path.name)
        and (path.parent / "config.json").exists()
        for path in (output, target)
    ):
        return "a model's own files are never written"
    if target.exists() and not (target.is_file() and is_capture(target)):
        return "this is not a capture, so it was left as it is"
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        return "this file is read-only, so it was left as it is"
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        return f"its folder cannot be written ({error.strerror})"
    return None


def write_capture(model: Any, name: str, ids: Tensor, queries: int, output: Path) -> None:
    half = len(ids) - len(ids) // 2
    count = min(queries, half)
    positions = len(ids) // 2 + torch.arange(1, count + 1) * half // count - 1
    recorder = Recorder(model, positions)
    cache = recorder.run(model, ids[None])
    if not recorder.layers:
        sys.exit(f"error: {name} cached no keys and values, so there is nothing to capture")
    if lacking := recorder.drop_partial_queries():
        print(f"warning: layers {lacking} get no attention metrics", file=sys.stderr)
    config = model.config.get_text_config()
    layer_count = max(getattr(config, "num_hidden_layers", 0), max(recorder.layers) + 1)
    recurrent = [i for i, layer in enumerate(getattr(cache, "layers", [])) if has_state(layer)]
    # A reader of version 1 would get these layers' figures wrong.
    is_plain = not any(
        layer.keys() & {"readers", "chunked", "sparse"} for layer in recorder.layers.values()
    )
    folder = Path(str(cached_file(model.name_or_path, "config.json"))).parent
    metadata = weight_facts(folder, layer_count, getattr(config, "tie_word_embeddings", False)) | {
        "version": 1 if is_plain else 2,
        "model": name,
        "config": json.loads(json.dumps(model.config.to_dict()), parse_constant=str),
        "context": getattr(config, "max_position_embeddings", None),
        "layer_count": layer_count,
        "uncached_layers": layer_count - len(recorder.layers),
        "hybrid": bool(recurrent) or "linear_attention" in recorder.layer_types,
        "recurrent_layers": recurrent,
        "layers": list(recorder.layers.values()),
    }
    tensors = recorder.tensors | {"token_ids": ids, "query_positions": positions}
    if problem := output_problem(output):  # again, as the model may have run for hours
        sys.exit(f"error: {output}: {problem}")
    with tempfile.TemporaryDirectory(dir=output.resolve().parent, prefix=".kvlens-") as scratch:
        save_file(tensors, Path(scratch, "part"), {"kvlens": json.dumps(metadata)})
        Path(scratch, "part").replace(output.resolve())
    print(f"Wrote {output}: {len(recorder.layers)} layers and {len(ids)} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a Hub name")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", type=Path, help="a UTF-8 text file")
    source.add_argument("--token-ids", type=Path, help="a file with a JSON array of token ids")
    parser.add_argument("--tokens", type=int, default=2048, help="the most to use (default 2048)")
    parser.add_argument("--queries", type=int, default=64, help="how many to save (default 64)")
    parser.add_argument("--dtype", default="auto", help="the model's dtype (default: as saved)")
    parser.add_argument("--device-map", help="such as auto or cuda; this needs accelerate")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the capture to write")
    options = parser.parse_args()
    if problem := output_problem(options.output):
        parser.error(f"{options.output}: {problem}; choose another name")
    if options.text:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        ids = tokenizer(options.text.read_text("utf-8-sig"))["input_ids"]
    else:
        ids = json.loads(options.token_ids.read_bytes())
    if min(len(ids), options.tokens, options.queries) < 1:
        parser.error("there must be at least one token and one query")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model,
        dtype=options.dtype,
        device_map=options.device_map,
        attn_implementation="eager",
        use_safetensors=True,
    )
    name = Path(options.model).resolve().name if Path(options.model).exists() else options.model
    write_capture(model, name, torch.tensor(ids[: options.tokens]), options.queries, options.output)


if __name__ == "__main__":
    main()
