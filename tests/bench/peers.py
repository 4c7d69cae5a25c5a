"""Runs `kvlens-cli bench`, then times PyTorch, FlashInfer and vLLM on the same jobs.

python tests/bench/peers.py build/bin [--flashinfer] [--vllm FOLDER] [--compile] [BENCH FLAGS]

The shape is Llama-3-8B's, unless --heads or --dim changes it.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch.nn import attention, functional
from torch.nn.attention.bias import causal_lower_right
from vllm_source import TurboQuantCache, VllmSource, hadamard

LAYERS, KV_HEADS = 32, 8
SHAPE = argparse.Namespace(heads=32, dim=128)
POSITIVE_CENTROIDS = [0.1284, 0.3881, 0.6569, 0.9424, 1.2563, 1.6179, 2.0684, 2.7309]
VLLM_PRESETS = ["turboquant_k8v4", "turboquant_4bit_nc", "turboquant_k3v4_nc", "turboquant_3bit_nc"]
# vLLM's own settings and faster ones; the best counts.
VLLM_SPLITS, VLLM_WARPS = [32, 256], [4, 1]
FLASHINFER_PAGES = [16, 64]
PREFILL_TOKENS = 128
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def microseconds(work: Callable[[], object], *, writes: bool = False) -> float:
    """The median, timed as `bench` does. On a GPU a graph's replay leaves Python's delays out."""
    work()
    if DEVICE == "cpu":
        runs = []
        for _ in range(15):
            begin = time.perf_counter()
            work()
            runs.append(1e6 * (time.perf_counter() - begin))
        return statistics.median(runs)
    cuda: Any = torch.cuda
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        work()
    filler = torch.empty(cuda.get_device_properties().L2_cache_size)
    runs = []
    for _ in range(15):
        start, stop = (cuda.Event(enable_timing=True) for _ in range(2))
        filler.zero_()
        if not writes:
            filler.sum()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        runs.append(1e3 * start.elapsed_time(stop))
    return statistics.median(runs)


def gaussian(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def layer_errors(
    keys: torch.Tensor, values: torch.Tensor, rotation: torch.Tensor, centroids: torch.Tensor
) -> torch.Tensor:
    """Each head's key nmse and value nmse under turboquant_4bit_nc."""
    keys, values = keys.float() @ rotation, values.float()
    norms = keys.norm(dim=-1, keepdim=True)
    levels = centroids[torch.bucketize(keys / norms, (centroids[1:] + centroids[:-1]) / 2)]
    lossy_keys = levels * (norms.half() / levels.norm(dim=-1, keepdim=True))
    low, high = values.aminmax(dim=-1, keepdim=True)
    step = (high - low) / 15
    lossy_values = ((values - low) / step + 0.5).floor() * step.half() + low.half()
    pairs = ((keys, lossy_keys), (values, lossy_values))
    return torch.stack([(x - y).square().sum((1, 2)) / x.square().sum((1, 2)) for x, y in pairs])


def time_sweep(tokens: int, errors: Callable[..., torch.Tensor]) -> float:
    layers = gaussian(LAYERS, 2, KV_HEADS, tokens, SHAPE.dim)
    positive = torch.tensor(POSITIVE_CENTROIDS) / SHAPE.dim**0.5
    tables = hadamard(SHAPE.dim), torch.cat([-positive.flip(0), positive])
    return microseconds(lambda: [errors(*layer, *tables) for layer in layers])


@cache
def time_bfloat16_attention(batch: int, tokens: int) -> float:
    queries = gaussian(batch, SHAPE.heads, 1, SHAPE.dim)
    keys, values = gaussian(2, batch, KV_HEADS, tokens, SHAPE.dim)
    kinds = attention.SDPBackend
    with attention.sdpa_kernel(
        kinds.CUDNN_ATTENTION if DEVICE == "cuda" else kinds.FLASH_ATTENTION
    ):
        return microseconds(
            partial(functional.scaled_dot_product_attention, queries, keys, values, enable_gqa=True)
        )


@cache
def time_grouped_attention(batch: int, tokens: int) -> float:
    """On a CPU it is faster to pass a KV head's query heads as its queries."""
    queries = gaussian(batch, KV_HEADS, SHAPE.heads // KV_HEADS, SHAPE.dim)
    keys, values = gaussian(2, batch, KV_HEADS, tokens, SHAPE.dim)
    return microseconds(partial(functional.scaled_dot_product_attention, queries, keys, values))


@cache
def time_bfloat16_prefill(tokens: int) -> float:
    queries = gaussian(1, SHAPE.heads, min(PREFILL_TOKENS, tokens), SHAPE.dim)
    keys, values = gaussian(2, 1, KV_HEADS, tokens, SHAPE.dim)
    mask = causal_lower_right(queries.shape[2], tokens)
    attend = functional.scaled_dot_product_attention
    return microseconds(partial(attend, queries, keys, values, mask, enable_gqa=True))


def flashinfer_calls(batch: int, tokens: int, page: int) -> list[Callable[[], object]]:
    """XQA and the tensor-core decode, over an FP8 cache in shuffled pages."""
    decode = importlib.import_module("flashinfer.decode")
    pages = -(-tokens // page)
    table = torch.randperm(batch * pages, dtype=torch.int32)
    kv = gaussian(batch * pages, 2, page, KV_HEADS, SHAPE.dim).to(torch.float8_e4m3fn)
    queries = gaussian(batch, SHAPE.heads, SHAPE.dim)
    own, shared = torch.zeros(2, 256 << 20, dtype=torch.uint8)
    each = partial(torch.full, (batch,), dtype=torch.int32)
    wrapper = decode.BatchDecodeWithPagedKVCacheWrapper(shared, use_tensor_cores=True)
    starts = torch.arange(batch + 1, dtype=torch.int32) * pages
    types = {"q_data_type": queries.dtype, "kv_data_type": kv.dtype}
    wrapper.plan(
        starts,
        table,
        each((tokens - 1) % page + 1),
        SHAPE.heads,
        KV_HEADS,
        SHAPE.dim,
        page,
        **types,
    )
    xqa = partial(decode.xqa_batch_decode_with_kv_cache, queries, kv, own, table.view(batch, pages))
    return [partial(xqa, each(tokens), tokens, SHAPE.dim**-0.5), partial(wrapper.run, queries, kv)]


@cache
def time_flashinfer(batch: int, tokens: int) -> float:
    return min(
        microseconds(call)
        for page in FLASHINFER_PAGES
        for call in flashinfer_calls(batch, tokens, page)
    )


def time_vllm(vllm: VllmSource, row: dict[str, Any]) -> float:
    layer = TurboQuantCache(vllm, row["preset"], row["batch"], row["tokens"], KV_HEADS, SHAPE.dim)
    encode = partial(layer.encode, *gaussian(2, row["batch"] * row["tokens"], KV_HEADS, SHAPE.dim))
    encode()
    if row["op"] == "encode":
        return microseconds(encode, writes=True)
    if row["op"] == "decode":
        return min(microseconds(partial(layer.decode, warps), writes=True) for warps in VLLM_WARPS)
    queries = gaussian(row["batch"], SHAPE.heads, SHAPE.dim)
    return min(microseconds(partial(layer.attend, queries, splits)) for splits in VLLM_SPLITS)


def peers_of(
    row: dict[str, Any], vllm: VllmSource | None, arguments: argparse.Namespace
) -> Iterator[tuple[str, float]]:
    if row["op"] == "sweep":
        if row["preset"] == "turboquant_4bit_nc":
            yield "eager", time_sweep(row["tokens"], layer_errors)
            if arguments.compile:
                yield "compiled", time_sweep(row["tokens"], torch.compile(layer_errors))
        return
    if row["op"] == "attend":
        workload = row["batch"], row["tokens"]
        plain = time_bfloat16_attention(*workload)
        if DEVICE == "cuda":
            yield "bf16 cuDNN", plain
        else:
            yield "bf16 PyTorch", min(plain, time_grouped_attention(*workload))
        if arguments.flashinfer:
            yield "FP8 FlashInfer", time_flashinfer(*workload)
    if row["op"] == "prefill":
        yield "bf16 PyTorch", time_bfloat16_prefill(row["tokens"])
    if vllm and row["preset"] in VLLM_PRESETS and row["op"] in ("encode", "decode", "attend"):
        yield "vLLM", time_vllm(vllm, row)


def bench(programs: Path, flags: list[str]) -> Any:
    config = {
        "model_type": "llama",
        "hidden_size": 4096,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": SHAPE.heads,
        "num_key_value_heads": KV_HEADS,
        "head_dim": SHAPE.dim,
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "config.json")).write_text(json.dumps(config))
        command = [str(programs / "kvlens-cli"), "bench", str(file), "--json", "--device", DEVICE]
        return json.loads(
            subprocess.run(command + flags, check=True, stdout=subprocess.PIPE).stdout
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("programs", type=Path, help="the folder that holds kvlens-cli")
    parser.add_argument(
        "--vllm", type=Path, help="a folder with vLLM's wheel unpacked; needs a GPU"
    )
    parser.add_argument("--flashinfer", action="store_true", help="it must be installed")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--heads", type=int, default=SHAPE.heads, help="query heads")
    parser.add_argument("--dim", type=int, default=SHAPE.dim, help="the head size")
    arguments, for_bench = parser.parse_known_args()
    SHAPE.heads, SHAPE.dim = arguments.heads, arguments.dim
    if (arguments.vllm or arguments.flashinfer) and DEVICE == "cpu":
        parser.error("vLLM's and FlashInfer's kernels need a GPU")

    report = bench(arguments.programs, for_bench)
    torch.set_default_device(DEVICE)
    vllm = VllmSource(arguments.vllm) if arguments.vllm else None
    cudnn: Any = torch.backends.cudnn
    print(f"Measured on {report['device_name']}, with {report['data']}.")
    print(f"PyTorch {torch.__version__}, cuDNN {cudnn.version()}. Times are in microseconds.")
    print(f"A copy moves {report['copy_gb_per_s']:.0f} GB/s.")
    for row in report["rows"]:
        peers = ", ".join(
            f"{name} {theirs:.0f} ({theirs / row['microseconds']:.2f}x)"
            for name, theirs in peers_of(row, vllm, arguments)
        )
        print(
            f"{row['op']:8}{row['preset']:25}{row['batch']:3} x {row['tokens']:<7}"
            f"{row['microseconds']:9.1f}{row['gb_per_s'] / report['copy_gb_per_s']:5.0%}  {peers}",
            flush=True,
        )


if __name__ == "__main__":
    main()
