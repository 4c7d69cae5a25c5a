"""Tunes a random model of Qwen3.5-27B's shape at 4 bits, with only 24 GiB of the GPU left free.

python tests/bench/tuning_memory.py build/bin awq "" "--dtype float32 --tokens 512"

Each argument after the format, awq or nvfp4, holds the options of one run. It needs 20 GB of disk.
"""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

GIB = 2**30
CONFIG = {
    "num_hidden_layers": 64,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "vocab_size": 248320,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "tie_word_embeddings": False,
}
SETTINGS = {
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 128},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
}


def noise(*shape: int) -> torch.Tensor:
    return torch.randint(256, shape, dtype=torch.uint8)


@functools.cache
def packed(method: str, outputs: int, inputs: int) -> dict[str, torch.Tensor]:
    """Weights with a deviation near inputs^-0.5."""
    if method == "nvfp4":
        return {
            "weight": noise(outputs, inputs // 2),
            "weight_scale": (torch.rand(outputs, inputs // 16) + 0.5).to(torch.float8_e4m3fn),
            "weight_scale_2": torch.tensor(inputs**-0.5 / 3),
        }
    return {
        "qweight": noise(inputs, outputs // 2).view(torch.int32),
        "qzeros": noise(inputs // 128, outputs // 2).view(torch.int32),
        "scales": ((torch.rand(inputs // 128, outputs) + 0.5) * inputs**-0.5 / 6.5).half(),
    }


def save_model(folder: Path, method: str) -> None:
    """The embedding and the head stay in bfloat16, as they do in most such checkpoints."""
    config = transformers.AutoConfig.for_model("qwen3_5_text", **CONFIG)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    shards: dict[str, dict[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict().items():
        # Matrices of one shape are equal, and a file may hold a tensor only once.
        shard = shards.setdefault(f"{name.rsplit('.', 1)[0]}.safetensors", {})
        if "layers" in name and tensor.ndim == 2:
            parts = packed(method, *tensor.shape).items()
            shard |= {name.removesuffix("weight") + key: part for key, part in parts}
        else:
            deviation = 2 * tensor.shape[-1] ** -0.5 if name == "lm_head.weight" else 0.3
            values = torch.empty_like(tensor, dtype=torch.bfloat16, device="cuda")
            shard[name] = values.normal_(0, deviation).cpu()
    for file, tensors in shards.items():
        save_file(tensors, folder / file)
    index = {"weight_map": {name: file for file, tensors in shards.items() for name in tensors}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    settings = config.to_dict() | {"quantization_config": SETTINGS[method]}
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / "ids.json").write_text(json.dumps(torch.randint(config.vocab_size, (9000,)).tolist()))


def tune(programs: str, folder: Path, options: str) -> None:
    command = [Path(programs, "kvlens-cli"), "tune", folder, "--token-ids", folder / "ids.json"]
    command += ["--bits", "4.5", "--device", "cuda", "-o", folder / "plan.yaml", *options.split()]
    start, free = time.monotonic(), torch.cuda.mem_get_info()[0]
    least = free
    with subprocess.Popen(list(map(str, command))) as process:
        while process.poll() is None:
            least = min(least, torch.cuda.mem_get_info()[0])
            time.sleep(0.02)
    print(
        f"tune {options}: exit status {process.returncode} after {time.monotonic() - start:.0f} s,"
        f" at most {(free - least) / GIB:.1f} of {free / GIB:.1f} GiB",
        flush=True,
    )


def main(programs: str, method: str, *runs: str) -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), method)
        torch.cuda.empty_cache()
        held = torch.empty(
            torch.cuda.mem_get_info()[0] - 24 * GIB, dtype=torch.uint8, device="cuda"
        )
        for options in runs:
            tune(programs, Path(folder), options)
        del held


if __name__ == "__main__":
    main(*sys.argv[1:])
