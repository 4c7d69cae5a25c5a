"""A preset, resolved against a model that transformers or vLLM has opened."""

import contextlib
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from kvlens import _core


def _weights_of(model: str, revision: str | None, cache: str | None) -> Path | None:
    """The checkpoint's folder, if it is on this machine."""
    if not model or Path(model).is_dir():
        return Path(model) if model else None
    for name in ("model.safetensors", "model.safetensors.index.json"):
        with contextlib.suppress(ValueError):  # it may be no name on the Hub
            if isinstance(file := try_to_load_from_cache(model, name, cache, revision), str):
                return Path(file).parent
    return None


def plan_for(
    preset: _core.Preset | str | PathLike[str],
    config: Any,
    model: str,
    revision: str | None = None,
    hub_cache: str | None = None,
) -> _core.Plan:
    """Raises `InputError` if the preset was made for another model, or cannot be served.

    `config` is transformers' own, so that settings which were overridden count.
    """
    if not isinstance(preset, _core.Preset):
        preset = _core.open_preset(preset)
    name = Path(model).resolve().name if model and Path(model).is_dir() else model
    text = config.to_json_string(use_diff=False)
    return _core.Plan(preset, text, name, _weights_of(model, revision, hub_cache))
