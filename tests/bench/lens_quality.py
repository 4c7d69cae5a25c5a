"""Prints the table of docs/lens.md: the lens presets against TurboQuant on held-out texts.

Each is calibrated on the built-in sample text alone. Run with the folder of the programs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean
from typing import Any

MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": 8192, "openai-community/gpt2": 1024}
TEXTS = {
    "GPL 3": (Path(__file__).parents[2] / "LICENSE").read_text(),
    "Python's manual": topics["specialnames"] + topics["compound"],
}


def cli(*arguments: object) -> Any:
    command = [str(Path(sys.argv[1], "kvlens-cli")), *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def quantized_mean(result: Any, figure: str) -> float:
    return float(mean(mean(layer[figure]) for layer in result["layers"] if layer["quantized"]))


def print_rows(model: str, folder: Path) -> None:
    presets: list[object] = []
    for bits in (4, 3, 2):
        cli("calibrate", model, "--preset", f"lens{bits}", "-o", folder / f"{bits}.yaml")
        presets += ["--preset", folder / f"{bits}.yaml"]
    presets += ["--preset", "turboquant_4bit_nc", "--preset", "turboquant_3bit_nc"]
    for title, text in TEXTS.items():
        (folder / "text").write_text(text)
        capture = folder / "judged.safetensors"
        run = cli(
            "capture", model, "--text", folder / "text", "--tokens", MODELS[model], "-o", capture
        )
        for kept in (0, 4):
            results = cli("analyze", capture, *presets, "--keep-first", kept)["results"]
            lens4, lens3, lens2, turbo4, turbo3 = (
                quantized_mean(r, "output_nmse") for r in results
            )
            print(
                f"| {Path(model).name} | {title}, {run['tokens']} "
                f"| {quantized_mean(results[0], 'first_token_share'):.0%} | {kept} "
                f"| {turbo4:.4f} | {lens4:.4f} ({lens4 / turbo4:.2f}) "
                f"| {turbo3:.3f} | {lens3:.4f} ({lens3 / turbo3:.2f}) | {lens2:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    for name in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            print_rows(name, Path(scratch))
