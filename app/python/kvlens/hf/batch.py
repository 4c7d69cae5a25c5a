"""The sequences of a transformers batch, without their padding, and the pages that hold them."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from kvlens.hf.ring import PAGE_TOKENS, Counts, Move, Ring
from kvlens.step import Pages, Step

#: Whether a pool holds exact copies, and its window.
Kind = tuple[bool, int]
#: Tables are made this many pages wider than needed, so that most steps can reuse them.
SPARE_PAGES = 64


@dataclass
class OnDevice:
    step: Step
    pages: dict[Kind, Pages]
    real_rows: Tensor | None  # among the batch's [sequence, token]; None if none is padding


@dataclass
class Batch:
    rings: dict[Kind, Ring]
    lengths: Counts = field(default_factory=lambda: np.zeros(0, np.int64))
    columns: int = 0  # tokens so far, with padding
    #: What each layer does to its pools before and after it attends. A long chunk thus takes its
    #: 16-bit copies in one layer at a time.
    before: dict[Kind, Move] = field(default_factory=dict)
    after: dict[Kind, Move] = field(default_factory=dict)
    _is_real: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), bool))
    _during: dict[Kind, Ring] = field(default_factory=dict)
    _sent: dict[tuple[torch.device, int], OnDevice] = field(default_factory=dict)
    _tables: dict[tuple[Kind, torch.device], tuple[object, Tensor]] = field(default_factory=dict)

    def advance(self, is_real: np.ndarray) -> None:
        """Starts a step. `is_real` is [sequences, new tokens], and False for padding."""
        is_first = self.columns == 0
        earlier = np.zeros(len(is_real), np.int64) if is_first else self.lengths
        if len(earlier) != len(is_real):
            raise ValueError(f"the cache holds {len(earlier)} sequences, but got {len(is_real)}")
        self.lengths = earlier + is_real.sum(1)
        self.columns += is_real.shape[1]
        self._is_real = is_real
        self.before, self.after, self._sent = {}, {}, {}
        for kind, ring in self.rings.items():
            during = self._during[kind] = ring.for_step(earlier, self.lengths)
            self.rings[kind] = later = during.for_decoding()
            if is_first or during != ring:
                self.before[kind] = ring.move_to(during, earlier)
            if later != during:
                self.after[kind] = during.move_to(later, self.lengths)

    def on(self, device: torch.device, tokens: int) -> OnDevice:
        """For the step's last tokens. A layer that shares a cache may run on fewer than all."""
        if (device, tokens) not in self._sent:
            self._sent[device, tokens] = self._send(device, self._is_real[:, -tokens:])
        return self._sent[device, tokens]

    def _send(self, device: torch.device, is_real: np.ndarray) -> OnDevice:
        batch = len(self.lengths)
        new = is_real.sum(1)
        starts = np.concatenate([[0], new.cumsum()])
        sequences = np.repeat(np.arange(batch), new)
        positions = np.arange(starts[-1]) + (self.lengths - starts[1:])[sequences]
        page, offset = np.divmod(positions, PAGE_TOKENS)
        slots = [
            ring.page_of(sequences, page, batch) * PAGE_TOKENS + offset
            for ring in self._during.values()
        ]
        wide = torch.from_numpy(np.stack([positions, np.flatnonzero(is_real), *slots])).to(device)
        narrow = torch.from_numpy(np.concatenate([self.lengths, starts]).astype(np.int32)).to(
            device
        )
        return OnDevice(
            Step(wide[0], narrow[:batch], narrow[batch:], self.lengths.tolist(), starts.tolist()),
            {
                kind: Pages(self._table(kind, device), PAGE_TOKENS, own)
                for kind, own in zip(self._during, wide[2:], strict=True)
            },
            None if is_real.all() else wide[1],
        )

    def _table(self, kind: Kind, device: torch.device) -> Tensor:
        ring, batch = self._during[kind], len(self.lengths)
        width = (int(self.lengths.max()) // (PAGE_TOKENS * SPARE_PAGES) + 1) * SPARE_PAGES
        made_for, table = self._tables.get((kind, device), (None, torch.empty(0)))
        if made_for != (ring, batch, width):
            table = torch.from_numpy(ring.table(batch, width).astype(np.int32)).to(device)
            self._tables[kind, device] = (ring, batch, width), table
        return table
