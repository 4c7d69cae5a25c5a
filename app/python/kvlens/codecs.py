"""One codec on one tensor."""

import contextlib
import json
import sys
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, cast

import numpy as np

from kvlens import _core

Tensor = TypeVar("Tensor")


def round_trip(
    tensor: Tensor,
    codec: str | Mapping[str, Any],
    side: Literal["key", "value"] = "key",
    rope: _core.Rope | None = None,
) -> Tensor:
    """What attention would read after `tensor` went through the codec's bytes, in float32.

    `tensor` is a NumPy or torch array of shape [KV heads, tokens, dim], or [tokens, dim]. Further
    axes in front count as more heads. `codec` is a codec's name, a built-in preset's, or the fields
    of a codec. One that needs calibration is fitted on this very tensor, which flatters it.
    """
    if side not in ("key", "value"):
        raise _core.InputError(f"the side must be 'key' or 'value', not {side!r}")
    source: Any = tensor
    if source.ndim < 2 or 0 in source.shape:
        raise _core.InputError("the tensor must have an axis of tokens and one of channels")
    shape = (-1, *source.shape[-2:])
    with contextlib.ExitStack() as on_device:
        stream = 0
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(source, torch.Tensor):
            source = source.detach().reshape(shape).contiguous()
            target = source.to(torch.float32, copy=True)
            if source.is_cuda:
                on_device.enter_context(torch.cuda.device(source.device))
                stream = torch.cuda.current_stream().cuda_stream
        else:
            source = np.ascontiguousarray(source).reshape(shape)
            target = source.astype(np.float32)
        if not bool((abs(target) < np.inf).all()):
            raise _core.InputError("the tensor holds a number that is not finite in float32")
        if source.itemsize > target.itemsize:
            source = target * 1
        text = json.dumps(codec if isinstance(codec, str) else dict(codec))
        _core.round_trip(text, side == "key", rope, source, target, stream)
    return cast(Tensor, target.reshape(cast(Any, tensor).shape))
