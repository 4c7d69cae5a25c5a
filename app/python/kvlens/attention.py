"""One layer's attention over its packed pages, for vLLM and transformers alike.

Each query reads the cache as it was when its own token was the newest. So a result does not depend
on how a prompt was cut into chunks, or on whether its start came from a prefix cache.

Short queries read the packed bytes in the fused kernel. Long ones take two FlashAttention calls:
over the decoded cache without each query's last tokens, and over those tokens' exact copies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from kvlens import _core
from kvlens.step import Gathered, Pages, Part, Reach, Step


class Pool(NamedTuple):
    memory: Tensor  # uint8 [pages, page tokens, bytes of a token]
    pages: Pages


@dataclass(frozen=True)
class Scores:
    scale: float
    cap: float = 0
    sinks: Tensor | None = None  # float32: one extra logit for each head


@dataclass(frozen=True)
class FlashProblem:
    """Causal attention in which each sequence's last query meets its last key."""

    queries: Tensor  # [rows, heads, dim], as keys and values are
    keys: Tensor
    values: Tensor
    query_starts: Tensor
    key_starts: Tensor
    longest_query: int
    longest_keys: int
    window: int  # the keys that a query sees; 0 for all
    scores: Scores  # whose sinks it leaves out
    outputs: Tensor | None  # where the result may go


#: Gives the outputs, and the scores' log-sum-exp as [heads, rows]. That is ±inf with no keys.
Flash = Callable[[FlashProblem], tuple[Tensor, Tensor]]


def _lent(tensor: Tensor | None) -> Any:
    """A capsule, which skips the Python checks of the `__dlpack__` protocol."""
    return None if tensor is None else to_dlpack(tensor)


def _lent_pool(pool: Pool | None, index: Tensor | None) -> tuple[Any, Any] | None:
    return None if pool is None or index is None else (_lent(pool.memory), _lent(index))


def _stream_of(tensor: Tensor) -> int:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0


def _share(log_sum: Tensor, other: Tensor, like: Tensor) -> Tensor:
    """exp(log_sum) / (exp(log_sum) + exp(other)), as [rows, heads, 1]."""
    return torch.sigmoid(log_sum - other).T[..., None].to(like.dtype)


class LayerAttention:
    """Tensors are [rows, heads, dim]. On a GPU, theirs must be the current one."""

    def __init__(
        self, plan: _core.Plan, layer: _core.Layer, like: Tensor, rank: int = 0, ranks: int = 1
    ) -> None:
        self.kernels = _core.PagedLayer(plan, layer.index, _lent(like), rank, ranks)
        self.is_fused = self.kernels.can_attend
        self.window = layer.window
        self.keep_first = plan.keep_first if layer.is_quantized else 0
        self.keep_last = plan.keep_last if layer.is_quantized else 0
        self._kv_heads = -(-layer.kv_heads // ranks)
        self._dims = layer.key_dim, layer.value_dim
        if like.is_cuda:
            torch.cuda.synchronize()  # its tables were sent on another stream than will read them

    def append(
        self, step: Step, keys: Tensor, values: Tensor, packed: Pool, exact: Pool | None
    ) -> None:
        self.kernels.append(
            _lent(keys[: step.rows]),
            _lent(values[: step.rows]),
            _lent(step.positions),
            _lent_pool(packed, packed.pages.slots),
            _lent_pool(exact, exact.pages.slots if exact else None),
            _stream_of(keys),
        )

    def attend(
        self,
        step: Step,
        queries: Tensor,
        outputs: Tensor,
        packed: Pool,
        exact: Pool | None,
        scores: Scores,
        flash: Flash | None,
    ) -> None:
        """With no `flash`, the fused kernel takes long queries too."""
        for part in step.whole if flash is None else step.parts:
            operands = step, part, queries[part.rows], outputs[part.rows], packed, exact, scores
            if flash is not None and (part.is_long or not self.is_fused):
                self._attend_decoded(*operands, flash)
            else:
                self._attend_packed(*operands)

    def _attend_packed(
        self,
        step: Step,
        part: Part,
        queries: Tensor,
        outputs: Tensor,
        packed: Pool,
        exact: Pool | None,
        scores: Scores,
    ) -> None:
        self.kernels.attend(
            _lent(queries),
            _lent(outputs),
            _lent(step.lengths[part.sequences]),
            _lent(part.starts),
            part.longest_query,
            (_lent(packed.memory), _lent(packed.pages.table[part.sequences])),
            _lent_pool(exact, exact.pages.table[part.sequences] if exact else None),
            scores.scale,
            scores.cap,
            _lent(scores.sinks),
            lambda size: _lent(queries.new_empty(size, dtype=torch.uint8)),
            _stream_of(queries),
        )

    def _attend_decoded(
        self,
        step: Step,
        part: Part,
        queries: Tensor,
        outputs: Tensor,
        packed: Pool,
        exact: Pool | None,
        scores: Scores,
        flash: Flash,
    ) -> None:
        starts = part.starts
        if starts is None:
            starts = torch.arange(len(queries) + 1, dtype=torch.int32, device=queries.device)

        def over(tokens: Gathered, window: int, into: Tensor | None) -> tuple[Tensor, Tensor]:
            shape = len(tokens.positions), self._kv_heads
            keys, values = (queries.new_empty((*shape, dim)) for dim in self._dims)
            self.kernels.gather(
                _lent(keys),
                _lent(values),
                _lent(tokens.positions),
                _lent_pool(packed, tokens.packed_slots),
                _lent_pool(exact, tokens.exact_slots),
                _stream_of(queries),
            )
            sizes = starts, tokens.starts, part.longest_query, tokens.longest, window
            return flash(FlashProblem(queries, keys, values, *sizes, scores, into))

        last = self.keep_last
        exact_pages = exact.pages if exact else None
        early = step.gathered(
            part, Reach(self.window, last, packed.pages, exact_pages, self.keep_first)
        )
        late = step.gathered(part, Reach(last, 0, None, exact_pages)) if last else None
        early_window = self.window - last if self.window else 0
        if late is None:
            assert early is not None
            result, log_sum = over(early, early_window, outputs)
        else:
            result, log_sum = over(late, last, outputs)
        if late is not None and early is not None:
            more, more_log_sum = over(early, early_window, None)
            more_log_sum = more_log_sum.nan_to_num(posinf=-torch.inf, neginf=-torch.inf)
            result = torch.lerp(result, more, _share(more_log_sum, log_sum, more), out=outputs)
            if scores.sinks is not None:
                log_sum = torch.logaddexp(log_sum, more_log_sum)
        if scores.sinks is not None:
            torch.mul(result, _share(log_sum, scores.sinks[:, None], result), out=outputs)
        elif result.data_ptr() != outputs.data_ptr():
            outputs.copy_(result)
