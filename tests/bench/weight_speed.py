"""How fast each format of weights is loaded and expanded, on one matrix of a 27B model's MLP.

python tests/bench/weight_speed.py build/bin cuda bfloat16 float32
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

OUTPUTS, INPUTS = 17408, 5120
RANDOM = np.random.default_rng(0)
# With this bit clear in every byte, each float is finite.
NOISE = RANDOM.integers(0, 256, 2 * OUTPUTS * INPUTS, dtype=np.uint8) & np.uint8(0xBF)
ITEM_BYTES = {"I32": 4, "F32": 4, "F16": 2, "U8": 1, "I8": 1, "F8_E4M3": 1}

Tensor = tuple[str, list[int], NDArray[np.uint8]]


def noise(kind: str, *shape: int) -> Tensor:
    return kind, list(shape), NOISE[: ITEM_BYTES[kind] * int(np.prod(shape))]


def module(name: str, **tensors: Tensor) -> dict[str, Tensor]:
    return {f"{name}.{key}": tensor for key, tensor in tensors.items()}


def checkpoints() -> list[tuple[dict[str, object], dict[str, Tensor]]]:
    ggml = {}
    for kind in gguf.quants._type_traits:
        values, size = gguf.GGML_QUANT_SIZES[kind]
        data = NOISE[: OUTPUTS * INPUTS // values * size]
        ggml[f"{kind.name}.weight"] = kind.name, [OUTPUTS, INPUTS], data
    groups = INPUTS // 128
    grid = {"scales": noise("F16", groups, OUTPUTS), "qzeros": noise("I32", groups, OUTPUTS // 8)}
    gptq = grid | {"qweight": noise("I32", INPUTS // 8, OUTPUTS)}
    order = (RANDOM.permutation(INPUTS) // 128).astype(np.int32).view(np.uint8)
    fp8 = noise("F8_E4M3", OUTPUTS, INPUTS)
    nvfp4 = module(
        "ModelOpt-NVFP4",
        weight=noise("U8", OUTPUTS, INPUTS // 2),
        weight_scale=noise("F8_E4M3", OUTPUTS, INPUTS // 16),
        weight_scale_2=noise("F32"),
    )
    int4 = {"bits": 4, "group_size": 128}
    return [
        ({"quant_method": "gguf"}, ggml),
        (
            {"quant_method": "awq", **int4},
            module("AWQ", **grid, qweight=noise("I32", INPUTS, OUTPUTS // 8)),
        ),
        (
            {"quant_method": "gptq", **int4},
            module("GPTQ", **gptq)
            | module("GPTQ-desc_act", **gptq, g_idx=("I32", [INPUTS], order)),
        ),
        (
            {"quant_method": "fp8", "weight_block_size": [128, 128]},
            module("FP8", weight=fp8, weight_scale_inv=noise("F32", OUTPUTS // 128, groups)),
        ),
        ({"quant_algo": "NVFP4"}, nvfp4),
    ]


def save(folder: Path, settings: dict[str, object], tensors: dict[str, Tensor]) -> None:
    folder.mkdir()
    sizes = ("num_hidden_layers", "num_attention_heads", "hidden_size")
    config = {"model_type": "llama", "quantization_config": settings, **dict.fromkeys(sizes, 8)}
    (folder / "config.json").write_text(json.dumps(config))
    shape = {"outputs": OUTPUTS, "inputs": INPUTS}
    matrices = {f"{name.split('.')[0]}.weight": shape for name in tensors}
    (folder / "matrices.json").write_text(json.dumps(matrices))
    header, start = {}, 0
    for name, (kind, dimensions, data) in tensors.items():
        offsets = [start, start := start + data.size]
        header[name] = {"dtype": kind, "shape": dimensions, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(data.data for _, _, data in tensors.values())


def main(programs: str, device: str, *dtypes: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folders = []
        for index, checkpoint in enumerate(checkpoints()):
            folders.append(Path(scratch, str(index)))
            save(folders[-1], *checkpoint)
        for dtype in dtypes:
            print(f"To {dtype}:", flush=True)
            probe = Path(programs, "kvlens-weights-probe")
            subprocess.run([probe, "time", device, dtype, *folders], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
