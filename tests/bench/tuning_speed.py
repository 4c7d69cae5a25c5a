"""Times `tune` beside the same trials as a plain transformers loop, on a GPU.

The model has Llama-3-8B's shape and random weights; it takes 16 GB in a temporary folder.
Run with the folder of the programs. The first start after a boot also reads LibTorch from disk.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

TOKENS, LAYERS, VOCABULARY = 2048, 32, 128256
WIDTHS = (2, 3, 4, 8)


def save_model(folder: Path, **changes: int) -> Any:
    shape = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=VOCABULARY,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=LAYERS,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    shape.update(changes)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.save_pretrained(folder)
    return model.eval()


def min_max(x: torch.Tensor, bits: int) -> torch.Tensor:
    low, high = x.float().aminmax(dim=-1, keepdim=True)
    step = (high - low) / ((1 << bits) - 1)
    return (((x - low) / step + 0.5).floor() * step.half() + low.half()).to(x.dtype)


@torch.inference_mode()
def plain_loop(model: Any, ids: torch.Tensor) -> tuple[float, dict[tuple[int, str, int], float]]:
    """The seconds that all trials take, and the KL of each."""
    trial = (-1, "", 0)

    def attend(module: Any, query: Any, key: Any, value: Any, *rest: Any, **named: Any) -> Any:
        layer, side, bits = trial
        if module.layer_idx == layer:
            key, value = (
                (min_max(key, bits), value) if side == "key" else (key, min_max(value, bits))
            )
        return sdpa_attention_forward(module, query, key, value, *rest, **named)

    def predictions() -> Any:
        return model(ids[None], use_cache=False).logits[0].log_softmax(-1, dtype=torch.float32)

    transformers.AttentionInterface.register("trial", attend)
    model.set_attn_implementation("trial")
    exact = predictions()
    weights = exact.exp()
    torch.cuda.synchronize()
    start, results = time.perf_counter(), {}
    for trial in [
        (n, side, bits) for n in range(LAYERS) for side in ("key", "value") for bits in WIDTHS
    ]:
        results[trial] = float((weights * (exact - predictions())).sum(-1).mean())
    return time.perf_counter() - start, results


def tune(folder: Path, title: str, *flags: object) -> Any:
    command: list[object] = [Path(sys.argv[1], "kvlens-cli"), "tune", folder, "--bits", 4.5, *flags]
    command += [
        "--token-ids",
        folder / "ids.json",
        "--tokens",
        TOKENS,
        "--json",
        "-o",
        folder / "plan",
    ]
    start = time.perf_counter()
    report = json.loads(subprocess.check_output(list(map(str, command))))
    total, ends = time.perf_counter() - start, report["seconds"]
    trying = ends["trials"] - ends["noise_floor"]
    print(f"{title}: {report['trials']} trials in {report['dtype']} took {trying:.1f} s")
    print(f"  and the whole command {total:.1f} s; stages ended at {ends}", flush=True)
    return report


def main(folder: Path) -> None:
    torch.manual_seed(0)
    ids = torch.randint(VOCABULARY, (3 * TOKENS,))
    seconds, theirs = plain_loop(save_model(folder), ids[:TOKENS].cuda())
    torch.cuda.empty_cache()
    print(f"{torch.cuda.get_device_name()}, transformers {transformers.__version__}")
    print(f"plain loop: {len(theirs)} trials in bfloat16 took {seconds:.1f} s", flush=True)

    (folder / "ids.json").write_text(json.dumps(ids.tolist()))
    candidates = [flag for bits in WIDTHS for flag in ("--candidate", f"int{bits}_minmax")]
    every = tune(folder, "all trials", *candidates, "--trials", 259, "--dtype", "bfloat16")
    ratios = torch.tensor(
        [
            entry["measured_kl"] / theirs[entry["layer"], entry["side"], int(entry["codec"][3])]
            for entry in every["sensitivities"]
        ]
    )
    print("our KL over theirs; least, median and most:", ratios.quantile(torch.tensor([0, 0.5, 1])))
    tune(folder, "shortlisted", *candidates)
    tune(folder, "default candidates")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
