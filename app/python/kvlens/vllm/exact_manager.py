"""The scheduler's side of the exact tokens.

Their 16-bit copies are a sliding window that also never lets go of its first pages. vLLM gives a
prefix hit only where every group has its pages, so a hit always brings the exact tokens along.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager


class ExactManager(SlidingWindowManager):
    @dataclass(frozen=True)
    class Params(SlidingWindowManager.Params):
        first_pages: int = 0

    def __init__(self, kv_cache_group: Any, **kwargs: Any) -> None:
        super().__init__(kv_cache_group, **kwargs)
        self.num_retained_tokens = SlidingWindowManager.sliding_window_reach(self.manager_config)
        self.first_pages: int = self.manager_config.params.first_pages

    @classmethod
    def sliding_window_reach(cls, config: Any) -> int:
        """No limit, or the worker would blank the first pages in its table."""
        return 0

    @classmethod
    def max_admission_blocks(
        cls, config: Any, block_size: int, max_in_flight_tokens: int, max_model_len: int
    ) -> int:
        last = super().max_admission_blocks(config, block_size, max_in_flight_tokens, max_model_len)
        return int(last + config.params.first_pages)

    @classmethod
    def blocks_in_flight(cls, group: Any, config: Any) -> int:
        """Those that a request needs during prefill, beyond what it holds while it decodes."""
        decoding = cls.max_admission_blocks(
            group.manager_config, group.block_size, 1, config.model_config.max_model_len
        )
        return int(group.max_allocated_blocks_per_request(config) - decoding)

    @classmethod
    def find_longest_cache_hit(
        cls,
        block_hashes: Any,
        max_length: int,
        kv_cache_group_ids: list[int],
        block_pool: Any,
        block_size: int,
        manager_config: Any,
        alignment_tokens: int,
        **kwargs: Any,
    ) -> tuple[tuple[list[Any], ...], int]:
        shared = kv_cache_group_ids, block_pool, block_size, manager_config
        first_tokens = min(manager_config.params.first_pages * block_size, max_length)
        first, found = FullAttentionManager.find_longest_cache_hit(
            block_hashes, first_tokens, *shared, block_size
        )
        blocks, length = super().find_longest_cache_hit(
            block_hashes,
            found if found < first_tokens else max_length,
            *shared,
            alignment_tokens,
            **kwargs,
        )
        for own, own_first in zip(blocks, first, strict=True):
            own[: len(own_first)] = own_first[: len(own)]
        return blocks, length

    @classmethod
    def reachable_block_mask(cls, *, start_block: int, manager_config: Any, **kwargs: Any) -> Any:
        mask = super().reachable_block_mask(
            start_block=start_block, manager_config=manager_config, **kwargs
        )
        first = manager_config.params.first_pages - start_block
        return mask and [is_kept or i < first for i, is_kept in enumerate(mask)]

    def _first_before_window(self, hit: Sequence[Any], computed_tokens: int) -> Sequence[Any]:
        """The first pages of a hit that a plain window would drop."""
        return hit[
            : min(self.first_pages, self.get_num_skipped_tokens(computed_tokens) // self.block_size)
        ]

    def get_num_blocks_to_allocate(
        self,
        request_id: str,
        num_tokens: int,
        new_computed_blocks: Sequence[Any],
        total_computed_tokens: int,
        *args: Any,
        **kwargs: Any,
    ) -> int:
        usual = super().get_num_blocks_to_allocate(
            request_id, num_tokens, new_computed_blocks, total_computed_tokens, *args, **kwargs
        )
        first = self._first_before_window(new_computed_blocks, total_computed_tokens)
        return int(usual + self._get_num_evictable_blocks(first))

    def add_local_computed_blocks(
        self,
        request_id: str,
        new_computed_blocks: Sequence[Any],
        num_local_computed_tokens: int,
        num_external_computed_tokens: int,
    ) -> None:
        super().add_local_computed_blocks(
            request_id, new_computed_blocks, num_local_computed_tokens, num_external_computed_tokens
        )
        first = self._first_before_window(new_computed_blocks, num_local_computed_tokens)
        self.block_pool.touch(first)
        self.req_to_blocks[request_id][: len(first)] = first

    def _remove_blocks_in_range(self, request_id: str, first_block: int, last_block: int) -> None:
        super()._remove_blocks_in_range(request_id, max(first_block, self.first_pages), last_block)

    def pop_blocks_for_free(self, request_id: str) -> list[Any]:
        """vLLM expects null blocks only at the start."""
        blocks = self.req_to_blocks.get(request_id, [])
        blocks[:] = [block for block in blocks if not block.is_null]
        return list(super().pop_blocks_for_free(request_id))
