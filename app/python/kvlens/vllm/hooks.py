"""All that the plugin adds to vLLM, or changes in it."""

import functools
from typing import Any

import torch
from vllm.config.cache import register_kv_cache_dtype
from vllm.platforms.interface import Platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.core import kv_cache_utils
from vllm.v1.kv_cache_interface import KVQuantMode

from kvlens.vllm.exact_manager import ExactManager
from kvlens.vllm.settings import BACKEND, DTYPE, is_asked_for


class PackedDType:
    name = DTYPE

    def torch_dtype(self) -> torch.dtype:
        return torch.uint8

    def quant_mode(self) -> Any:
        return KVQuantMode.CUSTOM


def _unpickled_backend() -> Any:
    install()
    return AttentionBackendEnum[BACKEND]


@functools.cache
def install() -> None:
    register_kv_cache_dtype(DTYPE)(PackedDType)
    register_backend(BACKEND, "kvlens.vllm.backend.Backend")
    # A spawned process gets its config before it loads plugins, and would not know this backend.
    AttentionBackendEnum[BACKEND].__reduce_ex__ = lambda protocol: (_unpickled_backend, ())

    # Only a platform can name a planner, and a plugin that replaced CUDA's would affect everyone.
    usual_planner = Platform.get_kv_cache_config_builder_cls.__func__

    def planner(platform: Any, config: Any) -> Any:
        return (
            "kvlens.vllm.planner.Planner"
            if is_asked_for(config)
            else usual_planner(platform, config)
        )

    Platform.get_kv_cache_config_builder_cls = classmethod(planner)

    usual_concurrency = kv_cache_utils.get_max_concurrency_for_kv_cache_config

    def concurrency(config: Any, cache: Any) -> Any:
        """The figure in vLLM's log, which would count the exact copies of the tokens in flight for
        each request. All requests together have that many."""
        groups = cache.kv_cache_groups
        exact = [group for group in groups if group.manager_cls is ExactManager]
        if not exact:
            return usual_concurrency(config, cache)
        most = sum(group.max_allocated_blocks_per_request(config) for group in groups)
        shared = sum(ExactManager.blocks_in_flight(group, config) for group in exact)
        return (cache.num_blocks - shared) / (most - shared)

    kv_cache_utils.get_max_concurrency_for_kv_cache_config = concurrency
