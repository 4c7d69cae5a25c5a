"""Runs SGLang's own sizing of its pools without a GPU: `sglang_pools.py < cases.json`.

The model's config and the pool configurators are SGLang's. The model runner is a stand-in.
"""

import json
import os
import sys
from types import SimpleNamespace

import torch

os.environ["HF_HUB_OFFLINE"] = "1"

from sglang.srt.configs.hybrid_arch import mambaish_config
from sglang.srt.configs.model_config import AttentionArch, ModelConfig
from sglang.srt.mem_cache.kv_cache_configurator import KVCacheConfigurator
from sglang.srt.model_executor.pool_configurator import create_memory_pool_configurator
from sglang.srt.runtime_context import get_context, get_schedule
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm


def take_states(runner, size):
    """The bytes that the pool of recurrent states leaves, and the requests that it holds."""
    runner.mambaish_config = mambaish_config(runner.model_config)
    if runner.mambaish_config is None:
        return size, None
    runner.extra_mamba_cache_bytes_per_req = runner.extra_mamba_cache_bytes_per_request_row = 0
    runner._replayssm_spec_model = runner._mamba2_replayssm_spec = lambda: False
    runner._req_pool_pre_alloc_size = lambda: 0
    # A byte more, so that rounding in GiB loses no state.
    rest = KVCacheConfigurator._handle_max_mamba_cache(runner, (size + 1) / 2**30)
    slots = get_schedule().max_mamba_cache_size
    return int(rest * 2**30), slots // KVCacheConfigurator._calculate_mamba_ratio(runner)


def pools(case):
    """From the case's bytes: the full layers' tokens, and a hybrid's requests."""
    flags = case["flags"]
    with get_context().override_server_args(**flags | case["resolved"]) as server_args:
        model = ModelConfig(
            case["model"], disable_hybrid_swa_memory=flags.get("disable_hybrid_swa_memory", False)
        )
        count = model.num_hidden_layers
        runner = SimpleNamespace(
            server_args=server_args,
            model_config=model,
            kv_cache_dtype_str=flags["kv_cache_dtype"],
            kv_cache_dtype=torch.bfloat16
            if flags["kv_cache_dtype"] == "auto"
            else torch.float8_e4m3fn,
            is_hybrid_swa=model.is_hybrid_swa,
            use_mla_backend=model.attention_arch == AttentionArch.MLA,
            sliding_window_size=model.sliding_window_size or model.attention_chunk_size,
            page_size=flags["page_size"],
            layer_info=SimpleNamespace(
                start_layer=0,
                end_layer=count,
                num_effective_layers=count,
                full_attention_layer_ids=model.full_attention_layer_ids,
                swa_attention_layer_ids=model.swa_attention_layer_ids,
            ),
            spec_algorithm=SpeculativeAlgorithm.NONE,
            is_draft_worker=False,
            pp_size=1,
            hybrid_gdn_config=None,
            hybrid_kda_config=None,
            attn_dp_size=1,
            kv_shard_size=1,
            modelslim_cache_layout=None,
            sparse_kv_budget_plan=None,
            resolve_max_num_reqs=None,
            fused_entry_bytes=lambda _: None,
            target_window_sub_pool=lambda: None,
        )
        size, requests = take_states(runner, case["bytes"])
        configurator = create_memory_pool_configurator(runner)
        return configurator.calculate_pool_sizes(
            size, flags["page_size"]
        ).max_total_num_tokens, requests


print(json.dumps([pools(case) for case in json.load(sys.stdin)]))
