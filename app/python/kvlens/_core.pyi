"""The C++ runtime. An `Array` is a tensor of any framework, or its DLPack capsule."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
Path: TypeAlias = str | PathLike[str]

version: str
#: A page holds a multiple of this many tokens.
PAGE_UNIT: int

class InputError(ValueError):
    """A mistake in a file, a plan or a tensor. The message names the place."""

class CudaUnavailable(RuntimeError):
    """The package was built without nvcc, or its kernels cannot run on this GPU."""

class Preset:
    name: str
    description: str
    yaml: str

class Rope:
    """The RoPE that keys were turned by: radians per token for each pair of channels."""

    frequencies: list[float]
    adjacent_pairs: bool
    def __init__(self, frequencies: Sequence[float], adjacent_pairs: bool = False) -> None: ...

class Capture:
    """Tensors are float32 copies, of shape [heads, tokens, dim]. Keys are after RoPE."""

    model: str
    token_ids: list[int]
    layers: list[int]
    def keys(self, layer: int, /) -> NDArray[np.float32]: ...
    def values(self, layer: int, /) -> NDArray[np.float32]: ...
    def queries(self, layer: int, /) -> NDArray[np.float32]: ...
    def query_positions(self, layer: int, /) -> list[int]: ...
    def first_token(self, layer: int, /) -> int: ...
    def rope(self, layer: int, /) -> Rope: ...

def open_preset(name_or_path: Path, /) -> Preset: ...
def parse_preset(yaml: str, /) -> Preset: ...
def preset_names() -> list[str]: ...
def open_capture(path: Path, /) -> Capture: ...
def study_parts(path: Path, /) -> tuple[bytes, bytes, bool]: ...
def codec_names() -> list[str]: ...
def round_trip(
    codec: str, is_key: bool, rope: Rope | None, source: Array, target: Array, stream: int
) -> None: ...

class Layer:
    index: int
    kv_heads: int
    key_dim: int
    value_dim: int
    window: int
    is_quantized: bool
    readers: list[int]

class PageGroup:
    holds: Literal["packed", "exact", "state"]
    window: int
    page_tokens: int
    layers: list[int]

class PoolLayout:
    block_tokens: int
    block_bytes: int
    groups: list[PageGroup]

class Plan:
    name: str
    warnings: list[str]
    keep_first: int
    keep_last: int
    layers: list[Layer]
    def __init__(self, preset: Preset, config: str, name: str, weights: Path | None) -> None: ...
    def token_bytes(self, layer: Layer, ranks: int, /) -> tuple[int, int]: ...
    def layout(self, ranks: int, state_bytes: int, block_tokens: int, /) -> PoolLayout: ...

class PagedLayer:
    can_attend: bool
    def __init__(self, plan: Plan, index: int, like: Array, rank: int, ranks: int, /) -> None: ...
    def append(
        self,
        keys: Array,
        values: Array,
        positions: Array,
        packed: tuple[Array, Array] | None,
        exact: tuple[Array, Array] | None,
        stream: int,
    ) -> None: ...
    def gather(
        self,
        keys: Array,
        values: Array,
        positions: Array,
        packed: tuple[Array, Array] | None,
        exact: tuple[Array, Array] | None,
        stream: int,
    ) -> None: ...
    def attend(
        self,
        queries: Array,
        outputs: Array,
        lengths: Array,
        starts: Array | None,
        longest_query: int,
        packed: tuple[Array, Array],
        exact: tuple[Array, Array] | None,
        scale: float,
        cap: float,
        sinks: Array | None,
        allocate: Callable[[int], Array],
        stream: int,
    ) -> None: ...
