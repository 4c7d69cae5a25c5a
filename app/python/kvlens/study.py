"""Saved studies. docs/formats.md describes their records."""

import json
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvlens import _core


class Study:
    def __init__(self, path: str | PathLike[str]) -> None:
        text, numbers, has_tensors = _core.study_parts(path)
        self._numbers = np.frombuffer(numbers, np.float64)
        try:
            record = json.loads(text)
            self.model: dict[str, Any] = record["model"]
            self.results: dict[str, Any] = record["results"]
            #: Results name a preset by its place in this list.
            self.presets = [_core.parse_preset(saved["yaml"]) for saved in record["presets"]]
            self.compared = [self.presets[place] for place in record["compared"]]
        except (ValueError, LookupError, TypeError) as error:
            raise _core.InputError(f"{path}: the study is damaged ({error})") from error
        #: None if the study was saved with only its results.
        self.capture = _core.open_capture(path) if has_tensors else None

    def numbers(self, entry: Sequence[int]) -> NDArray[np.float64]:
        """The list that a result gives as `[first, count]`."""
        first, count = entry
        return self._numbers[first : first + count]


def open_study(path: str | PathLike[str]) -> Study:
    return Study(path)
