"""One layer's pools, and the attention over them."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import CacheLayerMixin

from kvlens import _core
from kvlens.attention import FlashProblem, LayerAttention, Pool, Scores
from kvlens.hf.batch import Batch, Kind
from kvlens.hf.ring import PAGE_TOKENS, Move
from kvlens.hf.routing import running

LARGEST_GPU_HEAD = 256


def _torch_flash(problem: FlashProblem) -> tuple[Tensor, Tensor]:
    dtype = torch.float16 if problem.queries.dtype == torch.float32 else problem.queries.dtype
    outputs, log_sum, *_ = torch.ops.aten._flash_attention_forward(
        *(tensor.to(dtype) for tensor in (problem.queries, problem.keys, problem.values)),
        problem.query_starts,
        problem.key_starts,
        problem.longest_query,
        problem.longest_keys,
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=problem.scores.scale,
        window_size_left=problem.window - 1 if problem.window else None,
        window_size_right=0 if problem.window else None,
    )
    return outputs.to(problem.queries.dtype), log_sum


class PackedLayer(CacheLayerMixin):
    supports_early_init = False

    def __init__(self, plan: _core.Plan, layer: _core.Layer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.plan, self.layer = plan, layer
        self.is_sliding = layer.window > 0
        self._index, self._last_reader = layer.index, max([layer.index, *layer.readers])
        packed, exact = plan.token_bytes(layer, 1)
        self.token_bytes: dict[Kind, int] = {(False, layer.window): packed}
        if exact:
            self.token_bytes[True, max(plan.keep_last, 1)] = exact
        self.attention: LayerAttention | None = None
        self.pools: dict[Kind, Tensor] = {}
        self.columns = 0

    def attend(
        self, batch: Batch, index: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores
    ) -> Tensor:
        """For this layer, or for a later one that shares its cache. The operands are [sequences,
        heads, tokens, dim], and the result is [sequences, tokens, heads, dim]."""
        count, heads, tokens, _ = query.shape
        sent = batch.on(query.device, tokens)
        outputs = query.new_empty((sent.step.rows, heads, value.shape[-1]))

        def rows_of(tensor: Tensor) -> Tensor:
            rows = tensor.detach().transpose(1, 2).flatten(0, 1)
            return rows if sent.real_rows is None else rows[sent.real_rows]

        if index == self._index:
            if not self.is_initialized:
                self.lazy_initialization(key, value)
            self._move(batch.before)
        assert self.attention is not None
        packed, *more = (Pool(memory, sent.pages[kind]) for kind, memory in self.pools.items())
        exact = more[0] if more else None
        # torch's FlashAttention has no soft cap.
        flash = _torch_flash if query.is_cuda and scores.cap == 0 else None
        if flash is None and not self.attention.is_fused:
            raise _core.InputError(f"layer {index} has a soft cap, and its codecs no fused kernel")
        if sent.step.rows > 0:
            if index == self._index:
                self.attention.append(sent.step, rows_of(key), rows_of(value), packed, exact)
            self.attention.attend(sent.step, rows_of(query), outputs, packed, exact, scores, flash)
        if index == self._last_reader:
            self._move(batch.after)
        if sent.real_rows is not None:
            padded = outputs.new_zeros((count * tokens, *outputs.shape[1:]))
            outputs = padded.index_copy_(0, sent.real_rows, outputs)
        return outputs.view(count, tokens, heads, -1)

    def _move(self, moves: dict[Kind, Move]) -> None:
        for kind in moves.keys() & self.pools.keys():
            self.pools[kind] = moves[kind](self.pools[kind])

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        keys, values = self.layer.key_dim, self.layer.value_dim
        if key_states.is_cuda and (keys != values or keys > LARGEST_GPU_HEAD or keys % 8):
            raise _core.InputError(
                "on a GPU, keys and values need one head size, a multiple of 8 up to "
                f"{LARGEST_GPU_HEAD}; layer {self._index} has {keys} and {values}"
            )
        if self.attention is None:
            self.attention = LayerAttention(self.plan, self.layer, key_states.detach())
        for kind, size in self.token_bytes.items():
            self.pools[kind] = key_states.new_empty((0, PAGE_TOKENS, size), dtype=torch.uint8)
        self.is_initialized = True

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """The tokens are stored when attention gets them."""
        cache = running.get()
        if cache is None or self not in cache.layers:
            raise RuntimeError("a kvlens.Cache works only in the model that it was made for")
        self.columns += key_states.shape[-2]
        return key_states, value_states

    def get_seq_length(self) -> int:
        return self.columns

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.columns + query_length, 0

    def get_max_length(self) -> int:
        return -1

    def reset(self) -> None:
        self.pools, self.columns, self.is_initialized = {}, 0, False

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """The cache does it for all layers, since it knows how many sequences there are."""

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove != 0:
            raise NotImplementedError("a kvlens.Cache cannot take tokens back, as a draft needs")
