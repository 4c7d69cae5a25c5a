"""One forward pass over a paged cache: its sequences, and where their tokens lie."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

#: Beyond this many new tokens, decoding the cache for FlashAttention beats the fused kernel.
LONGEST_FUSED_QUERY = 32
#: Sequences are decoded together up to this many tokens, which bounds the working memory.
GATHERED_TOKENS = 1 << 15


@dataclass(frozen=True, eq=False)
class Pages:
    """A block table, which several layers may share."""

    table: Tensor  # int32 [sequences, pages]
    page_tokens: int
    slots: Tensor  # int64, of each new token; -1 for padding

    def slots_of(self, sequences: Tensor, positions: Tensor) -> Tensor:
        pages = self.table[sequences, positions // self.page_tokens]
        return pages.long() * self.page_tokens + positions % self.page_tokens


@dataclass(frozen=True, eq=False)
class Part:
    """Neighbouring sequences that one kernel call takes."""

    sequences: slice
    rows: slice
    longest_query: int
    starts: Tensor | None  # int32: each one's first row in the part; None if each has one row
    is_long: bool = False


class Reach(NamedTuple):
    """The tokens that queries see through a window, but for each sequence's last ones."""

    window: int  # 0 for all
    skip_last: int
    packed: Pages | None
    exact: Pages | None
    keep_first: int = 0  # beside `packed`, only so many come from `exact`


@dataclass(frozen=True)
class Gathered:
    """The tokens that one FlashAttention call reads, sequence after sequence."""

    positions: Tensor
    packed_slots: Tensor | None
    exact_slots: Tensor | None
    starts: Tensor
    longest: int


@dataclass(eq=False)
class Step:
    positions: Tensor  # int64, of each row
    lengths: Tensor  # int32, with the new tokens
    starts: Tensor  # int32 [sequences + 1]: the row of each one's first new token
    #: The same two on the host. None means one row each, and lets a CUDA graph record the step.
    host_lengths: Sequence[int] | None = None
    host_starts: Sequence[int] | None = None
    _gathered: dict[tuple[Part, Reach], Gathered | None] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(self.lengths) if self.host_starts is None else self.host_starts[-1]

    @cached_property
    def whole(self) -> list[Part]:
        """For the fused kernel alone."""
        return [self._part(0, len(self.lengths))]

    @cached_property
    def parts(self) -> list[Part]:
        """Decodes, short queries and long ones, each apart. Servers sort a batch that way."""
        if self.host_starts is None or self.host_lengths is None:
            return self.whole
        parts: list[Part] = []
        begin = kind = tokens = 0
        for sequence, length in enumerate(self.host_lengths):
            new = self.host_starts[sequence + 1] - self.host_starts[sequence]
            own = max(kind, (new != 1) + (new > LONGEST_FUSED_QUERY))
            if sequence > begin and (
                own > kind or (own == 2 and tokens + length > GATHERED_TOKENS)
            ):
                parts.append(self._part(begin, sequence, is_long=kind == 2))
                begin, tokens = sequence, 0
            kind, tokens = own, tokens + length
        parts.append(self._part(begin, len(self.lengths), is_long=kind == 2))
        return [part for part in parts if part.longest_query > 0]

    def _part(self, begin: int, end: int, is_long: bool = False) -> Part:
        if self.host_starts is None:
            return Part(slice(begin, end), slice(begin, end), 1, None)
        starts = self.host_starts[begin : end + 1]
        counts = {after - before for before, after in pairwise(starts)}
        own = None if counts == {1} and not is_long else self.starts[begin : end + 1] - starts[0]
        return Part(slice(begin, end), slice(starts[0], starts[-1]), max(counts), own, is_long)

    def gathered(self, part: Part, reach: Reach) -> Gathered | None:
        """None if that is no token. Layers with the same reach share the result."""
        if (part, reach) not in self._gathered:
            self._gathered[part, reach] = self._gather(part, reach)
        return self._gathered[part, reach]

    def _gather(self, part: Part, reach: Reach) -> Gathered | None:
        assert self.host_lengths is not None
        assert self.host_starts is not None
        window, skip_last, packed, exact, keep_first = reach
        numbers = range(len(self.lengths))[part.sequences]
        begins, counts = [], []
        for i in numbers:
            new = self.host_starts[i + 1] - self.host_starts[i]
            begins.append(max(self.host_lengths[i] - new + 1 - window, 0) if window else 0)
            counts.append(max(self.host_lengths[i] - skip_last - begins[-1], 0) if new else 0)
        starts = [0, *accumulate(counts)]
        if starts[-1] == 0:
            return None
        # Pinned, so that the copy does not wait for the GPU.
        device = self.lengths.device
        lists = torch.tensor([starts, [*begins, 0]], pin_memory=device.type == "cuda")
        own_starts, own_begins = lists.to(device, non_blocking=True)
        rows = torch.arange(starts[-1], device=device)
        owners = torch.searchsorted(own_starts, rows, right=True) - 1
        positions = rows + (own_begins - own_starts)[owners]
        sequences = owners + numbers[0]
        packed_slots = None if packed is None else packed.slots_of(sequences, positions)
        exact_slots = None if exact is None else exact.slots_of(sequences, positions)
        if packed is not None and exact_slots is not None:
            exact_slots = exact_slots.where(positions < keep_first, -1)
        return Gathered(positions, packed_slots, exact_slots, own_starts.int(), max(counts))
