"""Times a capture and generation with 256 small experts in each layer, beside transformers.

The model is four layers of Qwen3.5-35B-A3B, with random bfloat16 weights on the GPU.
Usage: expert_speed.py BIN
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers

TOKENS = 2048
GENERATED = 32
ROUNDS = 12
WARM_UPS = 3


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


@torch.inference_mode()
def compare(folder: Path) -> None:
    config = transformers.AutoConfig.for_model("qwen3_5_moe_text", num_hidden_layers=4)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.eval().save_pretrained(folder)
    ids = torch.randint(config.vocab_size, (1, TOKENS), device="cuda")
    ids_file = folder / "ids.json"
    ids_file.write_text(json.dumps(ids[0].tolist()))

    def per_token() -> float:
        cache = model.model(ids, use_cache=True).past_key_values
        steps = torch.split(ids[:, :GENERATED], 1, 1)
        return statistics.mean(
            seconds_of(partial(model, step, past_key_values=cache)) for step in steps
        )

    def prefill() -> float:
        return seconds_of(partial(model.model, ids, use_cache=True))

    print(torch.cuda.get_device_name())
    probe = f"{sys.argv[1]}/kvlens-model-probe"
    for task, mode, measure in (("capture", "time", prefill), ("one token", "generate", per_token)):
        theirs = [measure() for _ in range(ROUNDS)]
        output = subprocess.check_output([probe, mode, str(folder), str(ids_file), "cuda"])
        for name, seconds in (("transformers", theirs), ("KV Lens", [*map(float, output.split())])):
            print(f"{task}, {name}: {1e3 * statistics.median(seconds[WARM_UPS:]):.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch))
