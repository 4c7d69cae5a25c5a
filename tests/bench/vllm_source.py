"""Runs vLLM's TurboQuant kernels from a folder into which its wheel was unpacked."""

import importlib
import logging
import sys
import types
from pathlib import Path
from typing import Any
from unittest import mock

import torch

TURBOQUANT = "vllm.model_executor.layers.quantization.turboquant"
OPS = "vllm.v1.attention.ops"


class VllmSource:
    """Imports single files of vLLM, without the packages around them and all that those need."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        triton = importlib.import_module("triton")
        platform = mock.Mock(**{f"is_{kind}.return_value": False for kind in ("rocm", "xpu")})
        platform.fp8_dtype.return_value = torch.float8_e4m3fn
        surroundings: dict[str, dict[str, Any]] = {
            "vllm.logger": {"init_logger": logging.getLogger},
            "vllm.platforms": {"current_platform": platform},
            "vllm.triton_utils": {
                "triton": triton,
                "tl": triton.language,
                "tensor_descriptor_compatible": None,
                "use_tensor_descriptor": None,
            },
            "vllm.v1.kv_cache_interface": {
                "KVQuantMode": mock.Mock(INT4_PER_TOKEN_HEAD="int4"),
                "is_quantized_kv_cache": None,
            },
            "vllm.model_executor.layers.quantization.utils.quant_utils": {
                "FP8_DTYPE": torch.float8_e4m3fn,
                "get_fp8_min_max": lambda: (-448.0, 448.0),
            },
        }
        for name, members in surroundings.items():
            vars(sys.modules.setdefault(name, types.ModuleType(name))).update(members)
        for name in ("triton_attention_helpers", "triton_unified_attention"):
            sys.modules[f"{OPS}.{name}"] = mock.Mock()
        for name in ("jit_warmup", "jit_warmup_triton_helper"):
            sys.modules[f"vllm.model_executor.warmup.{name}"] = mock.MagicMock()

    def __call__(self, name: str) -> Any:
        parts = name.split(".")
        for depth in range(1, len(parts)):
            package = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType(name))
            package.__path__ = [str(self.folder.joinpath(*parts[:depth]))]
        return importlib.import_module(name)


def hadamard(dim: int) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < dim:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    return matrix.div(dim**0.5)


class TurboQuantCache:
    """One layer's cache on the GPU, for a batch of one length, in shuffled pages."""

    PAGE_TOKENS = 16

    def __init__(self, vllm: VllmSource, dtype: str, batch: int, tokens: int, heads: int, dim: int):
        self.vllm = vllm
        self.config = vllm(f"{TURBOQUANT}.config").TurboQuantConfig.from_cache_dtype(dtype, dim)
        centroids = vllm(f"{TURBOQUANT}.centroids").get_centroids(dim, self.config.centroid_bits)
        self.centroids = centroids.cuda()
        self.midpoints = (self.centroids[1:] + self.centroids[:-1]) / 2
        self.rotation = hadamard(dim).cuda()
        self.half_rotation = self.rotation.half()
        pages = batch * tokens // self.PAGE_TOKENS
        shape = (pages, self.PAGE_TOKENS, heads, self.config.slot_size_aligned)
        self.pages = torch.zeros(shape, dtype=torch.uint8, device="cuda")
        self.table = torch.randperm(pages, dtype=torch.int32, device="cuda").view(batch, -1)
        within = torch.arange(self.PAGE_TOKENS, dtype=torch.int32, device="cuda")
        self.slots = (self.table[..., None] * self.PAGE_TOKENS + within).flatten()
        self.lengths = torch.full((batch,), tokens, dtype=torch.int32, device="cuda")
        self.shape = (batch, heads, tokens, dim)

    def encode(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Each is [all tokens, heads, dim]."""
        self.vllm(f"{OPS}.triton_turboquant_store").triton_turboquant_store(
            keys,
            values,
            self.pages,
            self.slots,
            self.rotation,
            self.midpoints,
            self.config.key_mse_bits,
            self.config.key_packed_size,
            self.config.value_quant_bits,
            self.config.key_fp8,
        )

    def decode(self, warps: int = 4) -> tuple[torch.Tensor, torch.Tensor]:
        """Keys and values in float16, each [batch, heads, tokens, dim]."""
        batch, heads, tokens, dim = self.shape
        keys, values = torch.empty(2, *self.shape, dtype=torch.float16, device="cuda")
        self.vllm(f"{OPS}.triton_turboquant_decode")._tq_full_dequant_kv[tokens, batch * heads](
            self.pages,
            self.table,
            self.centroids,
            keys,
            values,
            *(2 * keys.stride()[:3]),
            *self.pages.stride()[:3],
            self.table.stride(0),
            HEAD_DIM=dim,
            BLOCK_SIZE=self.PAGE_TOKENS,
            NUM_KV_HEADS=heads,
            MSE_BYTES=dim * self.config.key_mse_bits // 8,
            KPS=self.config.key_packed_size,
            VQB=self.config.value_quant_bits,
            VAL_DATA_BYTES=dim * self.config.value_quant_bits // 8,
            MSE_BITS=self.config.key_mse_bits,
            KEY_FP8=int(self.config.key_fp8),
            BLOCK_D=dim,
            NORM_CORRECTION=int(self.config.norm_correction),
            num_warps=warps,
        )
        return keys if self.config.key_fp8 else keys @ self.half_rotation, values

    def attend(self, queries: torch.Tensor, splits: int) -> Any:
        """Of [batch, heads, dim] queries."""
        return self.vllm(f"{OPS}.triton_turboquant_decode").triton_turboquant_decode_attention(
            queries,
            self.pages,
            self.table,
            self.lengths,
            self.rotation,
            self.centroids,
            queries.shape[-1] ** -0.5,
            self.config.key_mse_bits,
            self.config.key_packed_size,
            self.config.value_quant_bits,
            self.config.key_fp8,
            self.config.norm_correction,
            PiT=self.rotation,
            max_num_kv_splits=splits,
        )
