"""Puts the layers into vLLM's groups, as core/plan/serving/pool_layout.h lays them out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from vllm.logger import init_logger
from vllm.model_executor.models.utils import extract_layer_index
from vllm.v1.core.kv_cache_planning import DefaultKVCacheConfigBuilder
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheGroup, KVQuantMode, MambaSpec

from kvlens import _core
from kvlens.vllm.exact_manager import ExactManager
from kvlens.vllm.settings import Served, read_served

logger = init_logger("vllm.kvlens")

#: After an attention layer's name, it names the cache of that layer's exact tokens.
EXACT = ".kvlens_exact"


def page_spec(page_tokens: int, token_bytes: int) -> Any:
    """To vLLM, a page is plain bytes."""
    return AttentionSpec(
        block_size=page_tokens,
        num_kv_heads=1,
        head_size=token_bytes,
        state_content_bytes=token_bytes,
        dtype=torch.uint8,
        kv_quant_mode=KVQuantMode.CUSTOM,
        block_stride_alignment=128,
    )


def layout_of(own: Served, specs: Iterable[Any], block_tokens: int = 0) -> _core.PoolLayout:
    states = [spec.unpadded_page_size_bytes for spec in specs if isinstance(spec, MambaSpec)]
    return own.plan.layout(own.ranks, max(states, default=0), block_tokens)


class Planner(DefaultKVCacheConfigBuilder):
    def get_kv_cache_groups(self, vllm_config: Any, layer_configs: dict[str, Any]) -> list[Any]:
        own = read_served(vllm_config)  # anew, as the weights may have been downloaded since
        for warning in own.plan.warnings:
            logger.warning_once("KV Lens: %s", warning)
        specs = [layer.spec for layer in layer_configs.values()]
        layout = layout_of(own, specs, vllm_config.cache_config.block_size)
        names: dict[tuple[str, int], str] = {}
        for name, layer in layer_configs.items():
            if isinstance(layer.spec, MambaSpec):
                holds = "state"
            elif getattr(layer.spec, "kv_quant_mode", None) == KVQuantMode.CUSTOM:
                holds = "exact" if name.endswith(EXACT) else "packed"
            else:
                raise _core.InputError(f"KV Lens's plugin cannot hold the cache of {name}.")
            names[holds, extract_layer_index(name)] = name
        planned = {(group.holds, index) for group in layout.groups for index in group.layers}
        if planned != set(names) or len(names) != len(layer_configs):
            layers = sorted({index for _, index in planned ^ set(names)})
            raise _core.InputError(f"vLLM and KV Lens disagree on the caches of layers {layers}.")

        def config_of(group: _core.PageGroup, index: int) -> Any:
            if group.holds == "state":
                usual = layer_configs[names["state", index]]
                return replace(usual, spec=replace(usual.spec, page_size_padded=None))
            packed, exact = own.plan.token_bytes(own.owners[index], own.ranks)
            if group.holds == "exact":
                return ExactManager.layer_config(
                    page_spec(group.page_tokens, exact),
                    sliding_window=group.window,
                    first_pages=-(-own.plan.keep_first // group.page_tokens),
                )
            spec = page_spec(group.page_tokens, packed)
            if group.window:
                return SlidingWindowManager.layer_config(spec, sliding_window=group.window)
            return FullAttentionManager.layer_config(spec)

        logger.info_once(
            "KV Lens serves the plan %s in blocks of %d tokens and %d bytes.",
            own.plan.name,
            layout.block_tokens,
            layout.block_bytes,
        )
        return [
            KVCacheGroup.from_layers(
                {names[group.holds, index]: config_of(group, index) for index in group.layers}
            )
            for group in layout.groups
        ]
