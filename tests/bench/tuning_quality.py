"""Prints the tables of docs/tuning.md: tuned plans against their rivals, on held-out texts.

Arguments: the folder of the programs, the folder of those of 0.1.0, a folder that keeps the plans
between runs, the tokens to read of each text, and any models. Plans are tuned on the built-in text.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from lens_quality import cli

CONTEXTS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 8192,
    "openai-community/gpt2": 1024,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 8192,
    "EleutherAI/pythia-160m": 2048,
}
NEW_SINCE_RELEASE = {"EleutherAI/pythia-160m"}
SERVED_CONTEXT = 8192
FIRST, LAST = 4, 32
KEEP = ["--keep-first", FIRST, "--keep-last", LAST]
# All bits are encoded ones. Version 0.1.0 counts no others, and refuses this option.
NO_ENGINE = ["--target", "none"]
PEERS = {
    "KVarN": ("kvarn2_key", "kvarn2_value"),
    "OSCAR": ("oscar2_key", "oscar2_value"),
    "WUSH-KV": ("wush2", "wush2"),
}


def texts(folder: Path, has_template: bool) -> dict[str, Path]:
    turns = [
        {"role": role, "content": content}
        for name, answer in sorted(topics.items())
        if 500 < len(answer) < 2500
        for role, content in (("user", f"Explain '{name}' in Python."), ("assistant", answer))
    ]
    chat = folder / ("chat.jsonl" if has_template else "chat.txt")
    transcript = "\n\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in turns)
    chat.write_text(json.dumps({"messages": turns}) if has_template else transcript)
    prose = Path(__file__).parents[2] / "LICENSE"
    return {"Prose": prose, "Code": Path(argparse.__file__), "Chat": chat}


def tuned(programs: str, model: str, bits: float, plan: Path, *more: str) -> Path:
    # A shorter context gets the same codecs, though its kept tokens are a larger share.
    context = CONTEXTS[model]
    bits += (FIRST + LAST) * (16 - bits) * (1 / context - 1 / SERVED_CONTEXT)
    if not plan.exists():
        flags = ["--bits", bits, "--context", context, *KEEP, *more, "--json", "-o", plan]
        command = [Path(programs, "kvlens-cli"), "tune", model, *flags]
        with plan.with_suffix(".json").open("w") as report:
            subprocess.run([*map(str, command)], check=True, stdout=report)
    return plan


def peer(name: str, width: int, folder: Path) -> Path:
    key, value = ({"base": codec, "bits": width} for codec in PEERS[name])
    settings = {"key": key, "value": value, "keep": {"first": FIRST, "last": LAST}}
    (file := folder / f"{name}-{width}.yaml").write_text(json.dumps({"kvlens": 1, **settings}))
    return file


def in_tiles(plan: Path) -> Path:
    """With the tokens unquantized that wait for KVarN's next tile."""
    batched = re.sub(r"(?m)^( +)code: .*$", r"\g<0>\n\1batch: 128", plan.read_text())
    (file := plan.with_stem(f"{plan.stem}-tiles")).write_text(batched)
    return file


def print_model(model: str, folder: Path, tokens: int) -> None:
    plans: dict[tuple[int, str], Any] = {(8, "fp8"): "fp8"}
    for width in (2, 3):
        own = tuned(sys.argv[1], model, width + 0.25, folder / f"tuned-{width}.yaml", *NO_ENGINE)
        plans |= {(width, "tuned"): own, (width, "tiles"): in_tiles(own)}
        plans |= {(width, name): peer(name, width, folder) for name in PEERS}
        if model not in NEW_SINCE_RELEASE:
            released = folder / f"released-{width}.yaml"
            plans[width, "released"] = tuned(sys.argv[2], model, width + 0.25, released)
    flags = [flag for plan in plans.values() for flag in ("--preset", plan)]
    flags += ["--tokens", tokens, "--context", CONTEXTS[model], *NO_ENGINE]
    for title, text in texts(folder, "Instruct" in model).items():
        results = cli("evaluate", model, *flags, "--text", text)["results"]
        kl = {place: result["kl_mean"] for place, result in zip(plans, results, strict=True)}
        for width in (2, 3):
            ratios = [
                f"{kl[width, 'tiles' if rival[1] == 'KVarN' else 'tuned'] / kl[rival]:.2f}"
                if rival in kl
                else ""
                for rival in [*((width, name) for name in ("released", *PEERS)), (8, "fp8")]
            ]
            cells = [Path(model).name, f"{width}.25", title, f"{kl[width, 'tuned']:.2g}", *ratios]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    for model_name in sys.argv[5:] or CONTEXTS:
        (own := Path(sys.argv[3], Path(model_name).name)).mkdir(parents=True, exist_ok=True)
        print_model(model_name, own, int(sys.argv[4]))
