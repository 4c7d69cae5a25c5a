"""The plan that a vLLM config asks for, and what it cannot be served with."""

import os
from dataclasses import dataclass
from typing import Any

from kvlens import _core
from kvlens._core import PAGE_UNIT
from kvlens.plan import plan_for

DTYPE = "kvlens"
BACKEND = "KVLENS"
PLAN_KEY = "kvlens_plan"
LAYOUT = "BLHNC"


@dataclass(frozen=True)
class Served:
    plan: _core.Plan
    ranks: int
    #: The layer whose cache each attention layer reads.
    owners: dict[int, _core.Layer]


def _plan_path(config: Any) -> Any:
    extra = config.additional_config
    return extra.get(PLAN_KEY) if isinstance(extra, dict) else None


def is_asked_for(config: Any) -> bool:
    return config.cache_config.cache_dtype == DTYPE or _plan_path(config) is not None


def _unsupported(config: Any) -> list[str]:
    cache, parallel = config.cache_config, config.parallel_config
    model, scheduler = config.model_config, config.scheduler_config
    context_ranks = parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size
    layout = os.getenv("VLLM_KV_CACHE_LAYOUT", LAYOUT)
    features = {
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": context_ranks > 1,
        "dual batch overlap": parallel.use_ubatching,
        "speculative decoding": config.speculative_config is not None,
        "a KV connector or KV offloading": config.kv_transfer_config is not None,
        "--kv-cache-dtype-skip-layers (use the plan's `ignore`)": cache.kv_cache_dtype_skip_layers,
        "--kv-sharing-fast-prefill": cache.kv_sharing_fast_prefill,
        "--disable-hybrid-kv-cache-manager": scheduler.disable_hybrid_kv_cache_manager,
        f"a --block-size that is no multiple of {PAGE_UNIT}": cache.block_size % PAGE_UNIT,
        f"a VLLM_KV_CACHE_LAYOUT other than {LAYOUT}": layout != LAYOUT,
        "this model's attention to images (add --language-model-only)": model.is_mm_prefix_lm,
        "a GGUF checkpoint": model.quantization == "gguf",
    }
    return [name for name, is_on in features.items() if is_on]


def _check(config: Any) -> None:
    backend = config.attention_config.backend
    missing = {
        f"--kv-cache-dtype {DTYPE}": config.cache_config.cache_dtype != DTYPE,
        f"--attention-backend {BACKEND}": backend is None or backend.name != BACKEND,
        f"""--additional-config '{{"{PLAN_KEY}": "PLAN.yaml"}}'""": not isinstance(
            _plan_path(config), str
        ),
    }
    if flags := [flag for flag, is_missing in missing.items() if is_missing]:
        raise _core.InputError(f"To serve a KV Lens plan, vLLM also needs {' and '.join(flags)}.")
    if features := _unsupported(config):
        raise _core.InputError(f"KV Lens's plugin does not support {', or '.join(features)}.")


def served(config: Any) -> Served:
    """What the layers of this config already share, or else the plan read anew."""
    for layer in config.compilation_config.static_forward_context.values():
        if isinstance(known := getattr(getattr(layer, "impl", None), "served", None), Served):
            return known
    return read_served(config)


def read_served(config: Any) -> Served:
    """Raises `InputError` for anything that would not be served as the plan says."""
    _check(config)
    model = config.model_config
    place = model.model, model.revision, config.load_config.download_dir
    plan = plan_for(_plan_path(config), model.hf_config, *place)
    owners = {index: layer for layer in plan.layers for index in (layer.index, *layer.readers)}
    return Served(plan, config.parallel_config.tensor_parallel_size, owners)
