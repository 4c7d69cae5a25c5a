"""KV Lens's codecs and kernels, for serving a plan and for notebooks."""

from typing import TYPE_CHECKING, Any

from kvlens._core import (
    Capture,
    CudaUnavailable,
    InputError,
    Preset,
    Rope,
    codec_names,
    open_capture,
    open_preset,
    preset_names,
)
from kvlens._core import version as __version__
from kvlens.codecs import round_trip
from kvlens.study import Study, open_study

if TYPE_CHECKING:
    from kvlens.hf.cache import Cache

__all__ = [
    "Cache",
    "Capture",
    "CudaUnavailable",
    "InputError",
    "Preset",
    "Rope",
    "Study",
    "__version__",
    "codec_names",
    "open_capture",
    "open_preset",
    "open_study",
    "preset_names",
    "round_trip",
]


def __getattr__(name: str) -> Any:
    """Only `Cache` needs torch and transformers, so they are imported when it is asked for."""
    if name != "Cache":
        raise AttributeError(f"module 'kvlens' has no attribute {name!r}")
    from kvlens.hf.cache import Cache

    return Cache
