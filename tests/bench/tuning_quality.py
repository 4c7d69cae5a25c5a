"""Prints the quality tables of docs/tuning.md: tuned plans against their rivals on held-out text.

Plans are tuned with the defaults, so on the built-in text. Run with the folder of the programs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from lens_quality import MODELS, TEXTS, cli

TOKENS = 1024
BUDGETS = (3.5, 4.5)
# The other engines have nothing under 8 bits.
ENGINES = ("vllm", "llama.cpp", "transformers", "kvtuner", "fastdeploy")
BUILT_IN = [file.stem for file in sorted((Path(__file__).parents[2] / "presets").glob("*/*.yaml"))]
OWN_THROUGHOUT = [f"{name}{bits}" for name in ("balanced", "centred") for bits in (3, 4)]


def kept_by(key_codec: str) -> dict[str, dict[str, int]]:
    """The tokens that a rival leaves exact by its own rule, as settings of our codecs."""
    if "quanto" in key_codec:
        return {"key": {"batch": 128}, "value": {"batch": 128}}
    if key_codec.startswith("kivi"):
        return {"key": {"batch": 32}, "value": {"delay": 32}}
    if "kivi" in key_codec or "token_group" in key_codec:
        return {"key": {"batch": 32}, "value": {"batch": 32}}
    return {"keep": {"first": 1}} if "kvquant" in key_codec else {}


class Judge:
    def __init__(self, model: str, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.kl: dict[object, list[float]] = {}
        for title, text in TEXTS.items():
            (folder / title).write_text(text)

    def measure(self, *presets: object) -> None:
        new = [preset for preset in dict.fromkeys(presets) if preset not in self.kl]
        flags = [flag for preset in new for flag in ("--preset", preset)]
        for title in TEXTS if new else ():
            run = cli(
                "evaluate", self.model, *flags, "--text", self.folder / title, "--tokens", TOKENS
            )
            for preset, result in zip(new, run["results"], strict=True):
                self.kl.setdefault(preset, []).append(result["kl_mean"])
                print(preset, title, result["kl_mean"], file=sys.stderr, flush=True)

    def plan(self, preset: object) -> Any:
        return cli("resolve", self.model, "--preset", preset, "--context", TOKENS)

    def written(self, name: str, **settings: object) -> Path:
        (file := self.folder / f"{name}.yaml").write_text(json.dumps({"kvlens": 1, **settings}))
        return file

    def tuned(self, name: str, bits: float, *flags: object) -> list[Path]:
        """The plan, unless the budget is impossible."""
        plan = self.folder / f"{name}.yaml"
        try:
            cli("tune", self.model, "--bits", bits, "--context", TOKENS, *flags, "-o", plan)
        except subprocess.CalledProcessError as error:
            if b"nearest possible" in error.stderr:
                return []
            raise
        return [plan]

    def keeping_like(self, ours: Path, rival: object) -> Path:
        kept = kept_by(self.plan(rival)["layers"][2]["key"])
        if not kept:
            return ours
        overrides = [
            {"layers": [layer["index"]]}
            | {side: {"base": layer[side], **kept.get(side, {})} for side in ("key", "value")}
            for layer in self.plan(ours)["layers"]
        ]
        name = "-".join(
            [ours.stem, *(f"{k}{v}" for part in kept.values() for k, v in part.items())]
        )
        return self.written(name, base="none", overrides=overrides, keep=kept.get("keep", {}))

    def figures(self, preset: object) -> str:
        return ", ".join(f"{kl:.4f}" for kl in self.kl[preset])

    def closest(self, ours: Path, rivals: list[Any]) -> str:
        """The rival that our plan beats by the least, when both keep the same tokens."""
        pairs = [(self.keeping_like(ours, rival), rival) for rival in rivals]
        self.measure(*(plan for pair in pairs for plan in pair))
        own, rival = max(pairs, key=lambda pair: sum(self.kl[pair[0]]) / sum(self.kl[pair[1]]))
        ratios = ", ".join(
            f"{a / b:.2f}" for a, b in zip(self.kl[own], self.kl[rival], strict=True)
        )
        return f"`{Path(rival).stem}` | {self.figures(rival)} | {self.figures(own)} | {ratios}"


def print_budget(judge: Judge, bits: float) -> None:
    def fitting(presets: list[Any]) -> list[Any]:
        return [p for p in presets if bits - 1.1 <= judge.plan(p)["bits_per_value"] <= bits]

    (ours,) = judge.tuned(f"own{bits}", bits)
    whole = [judge.written(f"lens{n}-in-all-layers", base=f"lens{n}", ignore=[]) for n in (3, 4)]
    served = [
        plan for name in ENGINES for plan in judge.tuned(f"{name}-{bits}", bits, "--target", name)
    ]
    for title, rivals in {
        "Built-in": fitting(BUILT_IN + whole),
        "Served": served,
        "One width": fitting(OWN_THROUGHOUT),
    }.items():
        print(
            f"| {Path(judge.model).name} | {bits} | {title} | {judge.closest(ours, rivals)} |",
            flush=True,
        )


def print_skips(judge: Judge) -> None:
    base = "turboquant_3bit_nc"
    outer = judge.written("outer", base=base, ignore=["0-3", "-4--1"])
    flags = [judge.plan(outer)["bits_per_value"], "--target", "vllm", "--preset", base]
    (general,) = judge.tuned("skips", *flags)
    for index, (title, text) in enumerate(TEXTS.items()):
        (later := judge.folder / "later").write_text(
            text[text.index("\n\n", len(text) // 2) :].lstrip()
        )
        (particular,) = judge.tuned(f"skips{index}", *flags, "--text", later)
        judge.measure(outer, general, particular)
        cells = [f"{judge.kl[outer][index]:.3f}"]
        for plan in (general, particular):
            skipped = [
                layer["index"] for layer in judge.plan(plan)["layers"] if not layer["quantized"]
            ]
            cells.append(f"{judge.kl[plan][index]:.3f} ({', '.join(map(str, skipped[2:-2]))})")
        print(f"| {Path(judge.model).name} | {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    for model_name in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            model_judge = Judge(model_name, Path(scratch))
            print_skips(model_judge)
            for budget in BUDGETS:
                print_budget(model_judge, budget)
