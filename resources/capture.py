#!/usr/bin/env python3
"""Writes a KV Lens capture of any causal model that transformers 5 runs, hybrids included.

Example: python capture.py Qwen/Qwen3-Next-80B-A3B-Instruct --text notes.txt -o next.safetensors
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor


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
    distance = positions[:, None] - torch.arange(key.shape[1])
    hidden = (distance < 0) | (distance >= (layer_metadata.get("window") or key.shape[1]))
    total = scores.masked_fill_(hidden, -torch.inf).logsumexp(-1, keepdim=True)
    return (scores - (total if sinks is None else total.logaddexp(sinks[:, None, None]))).exp()


class Recorder:
    """Sees what each layer caches, and what its attention is then given."""

    def __init__(self, model: Any, positions: Tensor) -> None:
        self.names = {module: name for name, module in model.named_modules()}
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
        self.unread = index

    def attended(self, module: Any, query: Tensor, weights: Tensor, given: dict[str, Any]) -> None:
        index, self.unread = self.unread, None
        if index is None:  # it reads another layer's cache
            return
        layer_metadata = self.layers[index]
        layer_metadata["module"] = self.names[module]
        layer_metadata["scale"] = given.get("scaling") or query.shape[-1] ** -0.5
        layer_metadata["cap"] = given.get("softcap")
        key, value = (self.tensors[f"layers.{index}.{side}"] for side in ("key", "value"))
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
        if query.shape[-1] != key.shape[-1]:
            return
        # Queries are kept only if they give the model's own weights, which ALiBi, say, would not.
        expected = weights[0][:, self.positions].cpu().float()
        found = attention_weights(query.cpu(), key, self.positions, layer_metadata, sinks)
        tolerance = 1e-3 if query.dtype == torch.float32 else 0.1
        if (found - expected).norm() <= tolerance * expected.norm():
            self.keep(index, query=query, **({} if sinks is None else {"sinks": sinks}))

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
            def attend(module: Any, query: Tensor, *rest: Any, **given: Any) -> Any:
                output, weights = choose(*choice)(module, query, *rest, **given)
                self.attended(module, query, weights, given)
                return output, weights

            return attend

        with (
            mock.patch.object(transformers.Cache, "update", seen_update),
            mock.patch.object(transformers.AttentionInterface, "get_interface", seen_choice),
            torch.no_grad(),
        ):
            return getattr(model(ids.to(model.device), use_cache=True), "past_key_values", None)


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
    if re.search(r"/models--[^/]+/(blobs|snapshots|refs)/", str(target)) or any(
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
    if lacking := [i for i in recorder.layers if f"layers.{i}.query" not in recorder.tensors]:
        print(f"warning: layers {lacking} get no attention metrics", file=sys.stderr)
    config = model.config.get_text_config()
    layer_count = max(getattr(config, "num_hidden_layers", 0), max(recorder.layers) + 1)
    has_states = any(hasattr(layer, "conv_states") for layer in getattr(cache, "layers", []))
    metadata = {
        "version": 1,
        "model": name,
        "config": json.loads(json.dumps(model.config.to_dict()), parse_constant=str),
        "context": getattr(config, "max_position_embeddings", None),
        "layer_count": layer_count,
        "uncached_layers": layer_count - len(recorder.layers),
        "hybrid": has_states or "linear_attention" in (getattr(config, "layer_types", None) or []),
        "layers": list(recorder.layers.values()),
    }
    tensors = recorder.tensors | {"token_ids": ids, "query_positions": positions}
    if problem := output_problem(output):  # again, as the model may have run for hours
        sys.exit(f"error: {output}: {problem}")
    with tempfile.TemporaryDirectory(dir=output.resolve().parent, prefix=".kvlens-") as folder:
        save_file(tensors, Path(folder, "part"), {"kvlens": json.dumps(metadata)})
        Path(folder, "part").replace(output.resolve())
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
