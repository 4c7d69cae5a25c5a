"""Runs vLLM's own KV-cache planner without a GPU: `vllm_planner.py GPU < cases.json`.

The configs, the attention layers, the choice of their backends, the block alignment and the
grouping are vLLM's. Only the GPU's properties and the compiled kernels are stand-ins. vLLM fixes
its platform as it is imported, so this is a program of its own.
"""

# ruff: noqa: E402

import json
import os
import sys
import types
from unittest import mock

import torch

CAPABILITY, DEVICE, GIB = {
    "a100": ((8, 0), "NVIDIA A100", 80),
    "h100": ((9, 0), "NVIDIA H100", 80),
    "b200": ((10, 0), "NVIDIA B200", 180),
}[sys.argv[1]]

os.environ |= {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_LOGGING_LEVEL": "ERROR"}
for name in ("_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C"):
    sys.modules[f"vllm.{name}"] = types.ModuleType(name)
sys.modules["vllm.v1.attention.backends.mla.cutlass_mla"] = None  # it allocates as it is imported
for name in ("fp8", "block_fp8"):
    setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{name}", lambda _: False)

import vllm.platforms
from vllm.platforms.cuda import NonNvmlCudaPlatform
from vllm.platforms.interface import DeviceCapability

for name, value in {
    "get_device_capability": DeviceCapability(*CAPABILITY),
    "get_device_name": DEVICE,
    "get_device_total_memory": GIB << 30,
    "device_count": 8,
    "num_compute_units": 132,
}.items():
    setattr(NonNvmlCudaPlatform, name, classmethod(lambda *_, value=value, **__: value))
platform = vllm.platforms.current_platform = NonNvmlCudaPlatform()

import vllm.triton_utils
import vllm.utils.flashinfer

vllm.utils.flashinfer.has_nvidia_artifactory = lambda: True  # it would ask the network
vllm.triton_utils.triton.Config = lambda sizes, **_: mock.Mock(kwargs=sizes, num_stages=1)

from vllm.config import VllmConfig, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.attention import (
    Attention,
    ChunkedLocalAttention,
    MLAAttention,
    attention,
    mla_attention,
)
from vllm.model_executor.models import registry
from vllm.usage.usage_lib import UsageContext
from vllm.v1.attention.backends.utils import (
    get_supported_kv_cache_layouts,
    resolve_kv_cache_layout,
)
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.core.single_type_kv_cache_manager import MambaManager
from vllm.v1.kv_cache_interface import DS_MLA_STATE_CONTENT_BYTES, MambaSpec
from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs


def no_kernels(heads, *_, **__):
    return types.SimpleNamespace(num_heads=heads, supports_quant_query_input=False)


def backend_without_kernels(*arguments, **options):
    backend = get_attn_backend(*arguments, **options)
    backend.get_impl_cls = staticmethod(lambda: no_kernels)
    return backend


attention.get_attn_backend = backend_without_kernels
registry._run_in_subprocess = lambda inspect: inspect()


def bare(kind, config, name):
    """Their constructors need the model's projections, so callers set what sizes the cache."""
    own = kind.__new__(kind)
    torch.nn.Module.__init__(own)
    own.kv_sharing_target_layer_name = None
    config.compilation_config.static_forward_context[name] = own
    return own


def add_latent_layer(config, layer, name):
    own = bare(MLAAttention, config, name)
    own.head_size, dtype = layer["latent"], config.cache_config.cache_dtype
    is_sparse = "indexer" in layer
    own.attn_backend = get_attn_backend(
        own.head_size, torch.bfloat16, dtype, use_mla=True, use_sparse=is_sparse
    )
    own.kv_cache_dtype = mla_attention._canonicalize_sparse_mla_kv_cache_dtype(
        own.attn_backend, dtype
    )
    own.impl = types.SimpleNamespace(
        get_fp8_ds_mla_row_bytes=lambda: DS_MLA_STATE_CONTENT_BYTES["fp8_ds_mla"]
    )
    own.sliding_window = own.topk_buffer_width = own.indexer = None
    if layer.get("indexer"):
        from vllm.model_executor.models.deepseek_v2 import DeepseekV32IndexerCache

        DeepseekV32IndexerCache(132, torch.uint8, f"{name}.indexer", config.cache_config)


def add_compressed_layer(config, layer, name):
    from vllm.models.deepseek_v4 import attention as v4
    from vllm.models.deepseek_v4.compressor import CompressorStateCache
    from vllm.models.deepseek_v4.nvidia.flashmla import DeepseekV4FlashMLAAttention

    cache, ratio = config.cache_config, layer["ratio"]
    own = bare(DeepseekV4FlashMLAAttention, config, name)
    own.head_dim, own.compress_ratio = 512, ratio
    own.kv_cache_dtype, dtype = v4._resolve_dsv4_kv_cache_dtype(True, cache.cache_dtype, cache)
    v4.DeepseekV4SWACache(512, layer["window"], dtype, f"{name}.swa", cache, own.swa_backend_cls)
    for dim in {0: [], 4: [512, 128], 128: [512]}[ratio]:
        width = 2 * (2 if ratio == 4 else 1) * dim
        CompressorStateCache(width, torch.float32, ratio, f"{name}.inputs{dim}")
    if ratio == 4:
        v4.DeepseekV4IndexerCache(132, torch.uint8, f"{name}.indexer", cache, ratio)


def add_attention_layers(config, layers):
    """Each registers itself in the config."""
    ranks = config.parallel_config.tensor_parallel_size
    for layer in layers:
        name = f"model.layers.{layer['index']}.attn"
        if "latent" in layer or "ratio" in layer:
            (add_latent_layer if "latent" in layer else add_compressed_layer)(config, layer, name)
            continue
        heads, kv_heads = layer["heads"] // ranks, max(layer["kv_heads"] // ranks, 1)
        common = {"cache_config": config.cache_config, "prefix": name}
        if layer["chunk"]:
            ChunkedLocalAttention(heads, layer["key"], 1.0, layer["chunk"], kv_heads, **common)
            continue
        if layer["owner"] is not None:
            common["kv_sharing_target_layer_name"] = f"model.layers.{layer['owner']}.attn"
        Attention(
            heads,
            layer["key"],
            1.0,
            kv_heads,
            per_layer_sliding_window=layer["window"],
            head_size_v=layer["value"],
            **common,
            **({"sinks": torch.zeros(heads)} if layer["sinks"] else {}),
        )


def recurrent_layers(config, count):
    model, _ = config.model_config.registry.resolve_model_cls(
        config.model_config.architecture, config.model_config
    )
    spec = MambaSpec(
        shapes=model.get_mamba_state_shape_from_config(config),
        dtypes=model.get_mamba_state_dtype_from_config(config),
        block_size=config.cache_config.mamba_block_size,
        page_size_padded=config.cache_config.mamba_page_size_padded,
    )
    layer = MambaManager.layer_config(
        spec, enable_prefix_caching=config.cache_config.enable_prefix_caching
    )
    return {f"recurrent.{index}": layer for index in range(count)}


def plan(case):
    """The bytes of one decoding sequence's attention layers and of its state, on one GPU."""
    config = EngineArgs(**case["arguments"]).create_engine_config(UsageContext.OPENAI_API_SERVER)
    with set_current_vllm_config(config):
        add_attention_layers(config, case["layers"])
        platform.update_block_size_for_backend(config)
        layers = get_kv_cache_layer_configs(config)
        if case["recurrent"]:
            layers |= recurrent_layers(config, case["recurrent"])
        layouts = get_supported_kv_cache_layouts(platform._find_non_ssm_backends(config))
        resolve_kv_cache_layout(config, [[layout.name for layout in layouts]], layers.values())
        groups = planning.get_global_kv_cache_groups(config, [layers])
    block = planning.get_kv_cache_config_from_groups(config, groups, 1).kv_cache_tensors[0].size
    sizes = [0, 0]
    with mock.patch.object(VllmConfig, "max_in_flight_tokens", 1):
        for group in groups:
            blocks = group.max_allocated_blocks_per_request(config)
            sizes[group.manager_cls is MambaManager] += block * blocks
    return sizes


def main():
    torch.set_default_dtype(torch.bfloat16)
    results = []
    for case in json.load(sys.stdin):
        with mock.patch.dict(os.environ, case["environment"]):
            results.append(plan(case))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
