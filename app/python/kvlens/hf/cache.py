"""A transformers cache that holds packed bytes."""

import copy
import warnings
import weakref
from os import PathLike
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from kvlens import _core
from kvlens.attention import Scores
from kvlens.hf.batch import Batch
from kvlens.hf.layer import PackedLayer
from kvlens.hf.ring import PAGE_TOKENS, Ring
from kvlens.hf.routing import route
from kvlens.plan import plan_for


class Cache(transformers.Cache):
    """Holds a model's keys and values as a plan says. Give it as `past_key_values`.

    `plan` is a preset, the path of one, or a built-in's name. `InputError` is raised if it was made
    for another model, or cannot be served. The cache is for inference: no gradient passes it.
    """

    def __init__(
        self, plan: _core.Preset | str | PathLike[str], model: transformers.PreTrainedModel
    ) -> None:
        if not model._can_set_attn_implementation():
            raise _core.InputError(f"the attention of {type(model).__name__} cannot be replaced")
        config = model.config
        revision = getattr(config, "_commit_hash", None)
        self._plan = plan_for(plan, config, config.name_or_path or "", revision)
        for warning in self._plan.warnings:
            warnings.warn(warning, stacklevel=2)
        # Recurrent layers keep their usual states.
        layers = transformers.DynamicCache(config=config).layers
        self._packed: list[PackedLayer] = []
        self._owners: dict[int, PackedLayer] = {}
        for layer in self._plan.layers:
            if hasattr(layers[layer.index], "update_conv_state"):
                raise _core.InputError(f"layer {layer.index} has both attention and a recurrence")
            layers[layer.index] = own = PackedLayer(self._plan, layer)
            self._packed.append(own)
            self._owners |= dict.fromkeys([layer.index, *layer.readers], own)
        super().__init__(layers=layers)
        self._batch = self._empty_batch()
        self._model = weakref.ref(model.base_model)
        route(self._model(), self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Cache":
        """As is usual for reusing a prompt. The copy shares the plan and its kernels."""
        for own in self._packed:
            memo |= {id(shared): shared for shared in (own.plan, own.layer, own.attention)}
        twin = copy.copy(self)
        twin.__dict__ = copy.deepcopy(self.__dict__, memo)
        route(self._model(), twin)
        return twin

    @property
    def nbytes(self) -> int:
        """The memory that the keys and values take now."""
        return sum(pool.nbytes for own in self._packed for pool in own.pools.values())

    def reset(self) -> None:
        super().reset()  # type: ignore[no-untyped-call]
        self._batch = self._empty_batch()

    def reorder_cache(self, beam_idx: Tensor) -> None:
        super().reorder_cache(beam_idx)  # type: ignore[arg-type]
        if self._batch.columns == 0:
            return
        lengths = self._batch.lengths
        self._batch.lengths = lengths[beam_idx.cpu().numpy()]
        for own in self._packed:
            for kind, pool in own.pools.items():
                by_sequence = pool.view(-1, len(lengths), *pool.shape[1:])
                own.pools[kind] = by_sequence.index_select(1, beam_idx.to(pool.device)).flatten(
                    0, 1
                )

    def batch_select_indices(self, indices: Tensor) -> None:
        self.reorder_cache(torch.arange(len(self._batch.lengths))[indices.cpu()])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.reorder_cache(torch.arange(len(self._batch.lengths)).repeat_interleave(repeats))

    def _empty_batch(self) -> Batch:
        fixed = -(-self._plan.keep_first // PAGE_TOKENS)
        kinds = sorted({kind for own in self._packed for kind in own.token_bytes})
        return Batch(
            {
                (is_exact, window): Ring(window, fixed if is_exact else 0)
                for is_exact, window in kinds
            }
        )

    def _start_step(self, is_real: NDArray[np.bool_]) -> None:
        self._batch.advance(is_real)

    def _attend(
        self, index: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores
    ) -> Tensor:
        return self._owners[index].attend(self._batch, index, query, key, value, scores)
