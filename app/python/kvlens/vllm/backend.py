"""The attention backend, which takes every layer, quantized or not."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config, get_current_vllm_config_or_none
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.models.utils import extract_layer_index
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    MultipleOf,
)
from vllm.v1.kv_cache_interface import KVCacheLayout

from kvlens import _core
from kvlens._core import PAGE_UNIT
from kvlens.attention import Flash, FlashProblem, LayerAttention, Pool, Scores
from kvlens.step import GATHERED_TOKENS, Pages, Step
from kvlens.vllm.exact_manager import ExactManager
from kvlens.vllm.planner import EXACT, layout_of, page_spec
from kvlens.vllm.settings import BACKEND, DTYPE, LAYOUT, served


def _layout(config: Any) -> _core.PoolLayout:
    layers = config.compilation_config.static_forward_context.values()
    recurrent = [
        layer.get_kv_cache_config(config)
        for layer in layers
        if isinstance(layer, AttentionLayerBase) and layer.get_attn_backend().is_ssm()
    ]
    cache = config.cache_config
    tokens = cache.block_size if cache.user_specified_block_size else 0
    return layout_of(served(config), [layer.spec for layer in recurrent if layer], tokens)


class Backend(AttentionBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = [DTYPE]

    @staticmethod
    def get_name() -> str:
        return BACKEND

    @staticmethod
    def get_impl_cls() -> type["Impl"]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type["MetadataBuilder"]:
        return MetadataBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(PAGE_UNIT)]

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[Any, ...]:
        return (KVCacheLayout[LAYOUT],)

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        return _layout(get_current_vllm_config()).block_tokens

    @classmethod
    def customize_spec(cls, spec: Any) -> Any:
        """vLLM would enlarge a hybrid's blocks until one layer's page held a recurrent state. Our
        block holds a page of each layer. The planner gives each its real size."""
        config = get_current_vllm_config_or_none()
        if spec.block_size > 1 or config is None or not config.model_config.is_hybrid:
            return spec
        layout = _layout(config)
        size = -(-layout.block_bytes // layout.block_tokens)
        return replace(spec, num_head_slots=1, state_content_bytes=size)

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        """The checkpoint's scales are not read: the plan has its own."""
        return True

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return bool(capability.major >= 8)

    @classmethod
    def validate_configuration(cls, *args: Any, **kwargs: Any) -> Any:
        served(get_current_vllm_config())  # its refusals say more than vLLM's
        return super().validate_configuration(*args, **kwargs)


class MetadataBuilder(AttentionMetadataBuilder):
    """The kernels read vLLM's own tensors, so a CUDA graph's replay needs nothing built."""

    _cudagraph_support = AttentionCGSupport.UNIFORM_SINGLE_TOKEN_DECODE

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # vLLM's is abstract
        super().__init__(*args, **kwargs)

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Any:
        return common_attn_metadata


class ExactCache(torch.nn.Module, AttentionLayerBase):
    """Stands for a layer's exact tokens, so that vLLM gives them pages and a block table."""

    def __init__(self) -> None:
        super().__init__()
        self.kv_cache = torch.tensor([])

    def get_attn_backend(self) -> type[Backend]:
        return Backend

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        """The planner gives the real sizes."""
        return ExactManager.layer_config(page_spec(PAGE_UNIT, PAGE_UNIT), sliding_window=1)


def _vllm_flash(head_size: int) -> Flash:
    from vllm.v1.attention.backends.fa_utils import flash_attn_varlen_func, get_flash_attn_version

    version = get_flash_attn_version(head_size=head_size)

    def flash(problem: FlashProblem) -> tuple[Tensor, Tensor]:
        outputs, log_sum = flash_attn_varlen_func(
            q=problem.queries,
            k=problem.keys,
            v=problem.values,
            out=problem.outputs,
            cu_seqlens_q=problem.query_starts,
            cu_seqlens_k=problem.key_starts,
            max_seqlen_q=problem.longest_query,
            max_seqlen_k=problem.longest_keys,
            softmax_scale=problem.scores.scale,
            softcap=problem.scores.cap,
            causal=True,
            window_size=[problem.window - 1, 0] if problem.window else None,
            return_softmax_lse=True,
            fa_version=version,
        )
        return outputs, log_sum

    return flash


def _step_of(common: Any) -> Step:
    tensors = common.positions, common.seq_lens, common.query_start_loc
    if common.max_query_len == 1 and common.num_actual_tokens >= common.num_reqs:
        return Step(*tensors)
    return Step(
        *tensors, common.seq_lens_cpu_upper_bound.tolist(), common.query_start_loc_cpu.tolist()
    )


class Impl(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        attn_type: str,
        kv_sharing_target_layer_name: str | None,
        sinks: Tensor | None = None,
        **others: Any,
    ) -> None:
        for name, value in {"ALiBi": alibi_slopes, **others}.items():
            if value is not None:
                raise _core.InputError(f"KV Lens's plugin does not support attention with {name}.")
        self.config = get_current_vllm_config()
        self.served = served(self.config)
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.cap, self.sinks = scale, logits_soft_cap or 0, sinks
        self.window = sliding_window
        self.kv_cache_dtype = kv_cache_dtype
        self.owner_name = kv_sharing_target_layer_name

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        if hasattr(self, "attention"):  # new weights; CUDA graphs point to the old tables
            raise _core.InputError("KV Lens's plugin does not support reloading the weights.")
        layers = self.config.compilation_config.static_forward_context
        name = next(name for name, layer in layers.items() if getattr(layer, "impl", None) is self)
        layer = self._planned(name)
        like = torch.empty(1, dtype=act_dtype, device=self.config.device_config.device)
        rank = get_tensor_model_parallel_rank()
        self.attention = LayerAttention(self.served.plan, layer, like, rank, self.served.ranks)
        if not self.attention.is_fused:
            raise _core.InputError(
                f"KV Lens has no fused kernel for the codecs of layer {layer.index} at head size "
                f"{self.head_size}. `kvlens-cli export --to plugin` names a plan that it can serve."
            )
        self.flash = _vllm_flash(self.head_size) if like.is_cuda else None
        sinks = None if self.sinks is None else self.sinks.detach().float()
        self.scores = Scores(self.scale, self.cap, sinks)
        self.exact_name = None
        if self.served.plan.token_bytes(layer, self.served.ranks)[1] > 0:
            self.exact_name = (self.owner_name or name) + EXACT
            layers.setdefault(self.exact_name, ExactCache())

    def _planned(self, name: str) -> _core.Layer:
        """The plan's layer, once it is known to be this one."""
        layer = self.served.owners.get(extract_layer_index(name))
        context = self.config.model_config.max_model_len
        if (
            layer is None
            or -(-layer.kv_heads // self.served.ranks) != self.num_kv_heads
            or layer.key_dim != self.head_size
            or min(layer.window or context, context) != min(self.window or context, context)
        ):
            raise _core.InputError(
                f"vLLM and KV Lens disagree on the heads or the window of {name}."
            )
        return layer

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Any,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if attn_metadata is None:
            # vLLM is measuring how much memory a step takes. This is what a long prefill adds.
            tokens = max(self.config.model_config.max_model_len, GATHERED_TOKENS)
            query.new_empty(2 * (tokens * self.num_kv_heads * self.head_size + output.numel()))
            return output.zero_()
        context = get_forward_context()
        shared = context.additional_kwargs.setdefault(BACKEND, {})
        if "step" not in shared:
            shared["step"] = _step_of(attn_metadata)

        def pool(memory: Tensor, common: Any) -> Pool:
            if id(common) not in shared:
                shared[id(common)] = Pages(
                    common.block_table_tensor, memory.shape[2], common.slot_mapping
                )
            return Pool(memory[:, 0], shared[id(common)])

        packed, exact = pool(kv_cache, attn_metadata), None
        if name := self.exact_name:
            exact = pool(context.no_compile_layers[name].kv_cache, context.attn_metadata[name])
        if self.owner_name is None:
            self.attention.append(shared["step"], key, value, packed, exact)
        self.attention.attend(shared["step"], query, output, packed, exact, self.scores, self.flash)
        return output
