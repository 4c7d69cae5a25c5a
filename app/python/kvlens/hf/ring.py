"""Pages for a batch of sequences, where no server hands them out."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvlens._core import PAGE_UNIT

PAGE_TOKENS = PAGE_UNIT
#: A full pool grows by this share at a time.
GROWTH = 64

Counts = NDArray[np.int64]


def _pages_for(tokens: Counts) -> Counts:
    return -(-tokens // PAGE_TOKENS)


@dataclass(frozen=True)
class Ring:
    """Each sequence has `fixed` pages for its first tokens, and reuses `size` more.

    A pool is [fixed + size, sequences, page tokens, bytes].
    """

    window: int  # the last tokens that a query needs; 0 for all
    fixed: int = 0
    size: int = 1

    def _live(self, lengths: Counts) -> tuple[Counts, Counts]:
        """Of the pages after the fixed ones, those that each sequence's next query reads."""
        begin = (lengths + 1 - self.window) // PAGE_TOKENS if self.window else 0 * lengths
        return np.maximum(begin, self.fixed), _pages_for(lengths)

    def for_step(self, before: Counts, after: Counts) -> "Ring":
        """One with room for the step that takes the sequences from one length to the other."""
        needed = int((_pages_for(after) - self._live(before)[0]).max())
        if needed <= self.size:
            return self
        return Ring(self.window, self.fixed, max(needed, self.size + self.size // GROWTH))

    def for_decoding(self) -> "Ring":
        """Without the room that only a long chunk needed."""
        if not self.window:
            return self
        most = 1 + -(-(self.window - 1) // PAGE_TOKENS)
        return Ring(self.window, self.fixed, min(self.size, most))

    def page_of(self, sequences: Counts, pages: Counts, batch: int) -> Counts:
        own: Counts = np.where(
            pages < self.fixed, pages, self.fixed + (pages - self.fixed) % self.size
        )
        return own * batch + sequences

    def table(self, batch: int, width: int) -> Counts:
        return self.page_of(np.arange(batch)[:, None], np.arange(width)[None], batch)

    def move_to(self, other: "Ring", lengths: Counts) -> "Move":
        begin, end = self._live(lengths)
        all_pages = np.arange(end.max())[None]
        is_live = ((all_pages < self.fixed) | (all_pages >= begin[:, None])) & (
            all_pages < end[:, None]
        )
        sequences, pages = np.nonzero(is_live)
        sources, targets = (
            torch.from_numpy(ring.page_of(sequences, pages, len(lengths))) for ring in (self, other)
        )
        return Move((other.fixed + other.size) * len(lengths), sources, targets)


@dataclass
class Move:
    """Takes each layer's live pages to a pool of another size."""

    pages: int
    sources: Tensor
    targets: Tensor

    def __call__(self, pool: Tensor) -> Tensor:
        self.sources, self.targets = self.sources.to(pool.device), self.targets.to(pool.device)
        moved = pool.new_empty((self.pages, *pool.shape[1:]))
        moved[self.targets] = pool[self.sources]
        return moved
