"""Checkpoints of single matrices, and what kvlens-weights-probe makes of them."""

import json
from dataclasses import dataclass, field

import numpy as np
import torch
from conftest import Program
from safetensors.torch import save_file

PROBE = Program("kvlens-weights-probe")


@dataclass
class Matrices:
    """`expected` maps a weight's name to its [outputs, inputs] matrix, or to a stack of them."""

    settings: dict
    tensors: dict
    expected: dict
    layout: dict = field(default_factory=dict)

    @classmethod
    def one(cls, settings, tensors, expected):
        named = {f"m.{name}": tensor for name, tensor in tensors.items()}
        return cls(settings, named, {"m.weight": expected})

    def save_tensors(self, file):
        save_file({name: t.detach().contiguous().clone() for name, t in self.tensors.items()}, file)

    def save(self, folder):
        folder.mkdir()
        self.save_tensors(folder / "model.safetensors")
        config = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8}
        config |= {"num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 8}
        (folder / "config.json").write_text(
            json.dumps(config | {"quantization_config": self.settings})
        )
        keys = ("inputs", "outputs", "stacked")
        sizes = {
            name: dict(zip(keys, reversed(matrix.shape), strict=False)) | self.layout
            for name, matrix in self.expected.items()
        }
        (folder / "matrices.json").write_text(json.dumps(sizes))
        return folder


class GgmlMatrices(Matrices):
    """`tensors` maps a name to (ggml's type, its bytes). The probe needs no GGUF around them."""

    def save_tensors(self, file):
        header, start = {}, 0
        for name, (kind, data) in self.tensors.items():
            offsets = [start, start := start + data.nbytes]
            shape = list(self.expected[name].shape)
            header[name] = {"dtype": kind, "shape": shape, "data_offsets": offsets}
        text = json.dumps(header).encode()
        with file.open("wb") as out:
            out.write(len(text).to_bytes(8, "little") + text)
            out.writelines(data.tobytes() for _, data in self.tensors.values())


def assert_expanded(cases, folder, device, dtype=torch.float32, rtol=0.0, signed_zeros=False):
    """Each case's weights, as a matrix, through products, in a stack and as an embedding."""
    name = str(dtype).removeprefix("torch.")
    folders = {label: case.save(folder / f"{label}-{name}") for label, case in cases.items()}
    PROBE("expand", device, name, *folders.values())
    for label, case in cases.items():
        for weight, matrix in case.expected.items():
            expected = matrix.detach().to(dtype).float()
            assert expected.min() < expected.max()
            ways = torch.from_numpy(np.fromfile(folders[label] / f"{weight}.bin", np.float32))
            for way, own in enumerate(ways.view(7, *expected.shape)):
                place = f"{label}, {weight}, way {way}: {{}}".format
                torch.testing.assert_close(own, expected, rtol=rtol, atol=0, msg=place)
                assert way > 0 or not signed_zeros or own.signbit().equal(expected.signbit())


def refusal(case, folder):
    return PROBE.refusal("expand", "cpu", "float32", case.save(folder))
