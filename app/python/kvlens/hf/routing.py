"""Sends a model's attention to a cache, for the time of each forward pass that is given it.

transformers hands attention whatever a cache returns, which would have to be decoded tensors.
"""

import contextlib
import inspect
import weakref
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from kvlens.attention import Scores

_ATTENTION = "kvlens"


class Attends(Protocol):
    layers: Any

    def _start_step(self, is_real: NDArray[np.bool_]) -> None: ...
    def _attend(
        self, index: int, query: Tensor, key: Tensor, value: Tensor, scores: Scores
    ) -> Tensor: ...


running: ContextVar[Attends | None] = ContextVar("kvlens_cache", default=None)


def route(model: Any, cache: Attends) -> None:
    """`model` has no head. The hooks hold the cache weakly, and go when it does."""
    reference = weakref.ref(cache)
    names = list(inspect.signature(model.forward).parameters)
    text = model.config.get_text_config(decoder=True)
    undo: list[tuple[Any, Any]] = []

    def enter(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = dict(zip(names, args, strict=False)) | kwargs
        own = reference()
        # Versions of transformers name the cache's argument differently.
        if own is None or not any(argument is own for argument in given.values()):
            return
        if given.get("pixel_values") is not None and module.config.model_type.startswith("gemma"):
            raise ValueError("a kvlens.Cache does not support this model's attention to images")
        own._start_step(_real_tokens(given))
        undo.append((text._attn_implementation, running.set(own)))
        text._attn_implementation = _ATTENTION

    def leave(*_: Any) -> None:
        if undo:
            text._attn_implementation, token = undo.pop()
            running.reset(token)

    for hook in (
        model.register_forward_pre_hook(enter, with_kwargs=True),
        model.register_forward_hook(leave, always_call=True),
    ):
        weakref.finalize(cache, hook.remove)


def _real_tokens(arguments: dict[str, Any]) -> NDArray[np.bool_]:
    """[sequences, new tokens] of a forward pass: False for padding."""
    inputs = arguments.get("input_ids")
    count, tokens = (arguments["inputs_embeds"] if inputs is None else inputs).shape[:2]
    mask = arguments.get("attention_mask")
    if mask is None:
        return np.ones((count, tokens), bool)
    if not isinstance(mask, Tensor) or mask.ndim != 2:
        raise ValueError("a kvlens.Cache takes only an attention mask of [sequences, tokens]")
    return mask[:, -tokens:].bool().cpu().numpy()


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    cache = running.get()
    if cache is None:
        raise RuntimeError("another thread is running this model with a kvlens.Cache")
    scores = Scores(
        query.shape[-1] ** -0.5 if scaling is None else scaling,
        softcap or 0,
        None if s_aux is None else s_aux.detach().float(),
    )
    with torch.cuda.device(query.device) if query.is_cuda else contextlib.nullcontext():
        return cache._attend(module.layer_idx, query, key, value, scores), None


transformers.AttentionInterface.register(_ATTENTION, _attention)
