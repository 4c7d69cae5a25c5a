"""Prints the quality tables of docs/tuning.md: tuned plans against their rivals on held-out text.

Plans are tuned with the defaults, so on the built-in text. Run with the folder of the programs.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from lens_quality import MODELS, TEXTS, cli

WINDOW, TOKENS = 1024, 4096
TOKENS_TO_PICK_A_RIVAL = 384
BUDGETS = (3.5, 4.5)
FILES = sorted((Path(__file__).parents[2] / "presets").glob("*/*.yaml"))
BUILT_IN = [file.stem for file in FILES]
# Within these budgets only KVTuner can give layers different codecs, so only its plan is tuned.
SERVED = [
    file.stem
    for file in FILES
    if file.parent.name in ("vllm", "llama.cpp", "fastdeploy", "transformers")
]
OWN_THROUGHOUT = [f"{name}{bits}" for name in ("balanced", "centred") for bits in (3, 4)]


def kept_by(key_codec: str) -> dict[str, dict[str, int]]:
    """The tokens that a rival leaves exact by its own rule, as settings of our codecs."""
    if "quanto" in key_codec:
        return {"key": {"batch": 128}, "value": {"batch": 128}}
    if key_codec.startswith("kivi"):
        return {"key": {"batch": 32}, "value": {"delay": 32}}
    if "kivi" in key_codec:
        return {"key": {"batch": 32}, "value": {"batch": 32}}
    return {"keep": {"first": 1}} if "kvquant" in key_codec else {}


class Judge:
    def __init__(self, model: str, folder: Path) -> None:
        self.model, self.folder = model, folder
        for title, text in TEXTS.items():
            (folder / title).write_text(text)

    def kl(self, presets: list[Any], tokens: int) -> dict[Any, list[float]]:
        """On each text."""
        figures: dict[Any, list[float]] = {preset: [] for preset in presets}
        flags = [flag for preset in figures for flag in ("--preset", preset)]
        flags += ["--tokens", tokens, "--context", WINDOW]
        for title in TEXTS:
            run = cli("evaluate", self.model, *flags, "--text", self.folder / title)
            for own, result in zip(figures.values(), run["results"], strict=True):
                own.append(result["kl_mean"])
        return figures

    def plan(self, preset: object) -> Any:
        return cli("resolve", self.model, "--preset", preset, "--context", WINDOW)

    def written(self, name: str, **settings: object) -> Path:
        (file := self.folder / f"{name}.yaml").write_text(json.dumps({"kvlens": 1, **settings}))
        return file

    def tuned(self, name: str, bits: float, *flags: object) -> Path:
        plan = self.folder / f"{name}.yaml"
        cli("tune", self.model, "--bits", bits, "--context", WINDOW, *flags, "-o", plan)
        return plan

    def kept_by(self, rival: object) -> dict[str, dict[str, int]]:
        return kept_by(self.plan(rival)["layers"][2]["key"])

    def tuned_like(self, rival: object, bits: float) -> Path:
        """A search of KV Lens's own codecs that keeps the tokens that the rival keeps."""
        kept = self.kept_by(rival)
        flags: list[object] = ["--keep-first", kept.get("keep", {}).get("first", 0)]
        for width in range(1, 8):
            key = {"base": f"balanced{width}", **kept.get("key", {})}
            value = {"base": f"centred{width}", **kept.get("value", {})}
            flags += ["--candidate", self.written(f"width{width}", key=key, value=value)]
        return self.tuned(f"like-{Path(str(rival)).stem}", bits, *flags)

    def keeping_like(self, ours: Path, rival: object) -> Path:
        """A quick stand-in for that search."""
        kept = self.kept_by(rival)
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


def print_budget(judge: Judge, bits: float, sizes: dict[Any, float]) -> None:
    ours = judge.tuned(f"own{bits}", bits)
    fitting = [preset for preset, size in sizes.items() if bits - 1.1 <= size <= bits]
    kinds = {
        "Built-in": [preset for preset in fitting if preset not in OWN_THROUGHOUT],
        "Served": [
            *(preset for preset in fitting if preset in SERVED),
            judge.tuned("kvtuner-tuned", bits, "--target", "kvtuner"),
        ],
        "One width": [preset for preset in fitting if preset in OWN_THROUGHOUT],
    }
    own = {rival: judge.keeping_like(ours, rival) for rivals in kinds.values() for rival in rivals}
    rough = judge.kl([*own, *own.values()], TOKENS_TO_PICK_A_RIVAL)
    closest = {
        kind: max(rivals, key=lambda rival: sum(rough[own[rival]]) / sum(rough[rival]))
        for kind, rivals in kinds.items()
    }
    own |= {r: judge.tuned_like(r, bits) for r in set(closest.values()) if judge.kept_by(r)}
    kl = judge.kl([plan for rival in closest.values() for plan in (rival, own[rival])], TOKENS)
    for kind, rival in closest.items():
        cells = [
            f"{mine:.4f} / {theirs:.4f} = {mine / theirs:.2f}"
            for mine, theirs in zip(kl[own[rival]], kl[rival], strict=True)
        ]
        print(
            Path(judge.model).name,
            bits,
            kind,
            f"`{Path(rival).stem}`",
            *cells,
            sep=" | ",
            flush=True,
        )


def print_skips(judge: Judge) -> None:
    base = "turboquant_3bit_nc"
    outer = judge.written("outer", base=base, ignore=["0-3", "-4--1"])
    bits = judge.plan(outer)["bits_per_value"]
    plan = judge.tuned("skips", bits, "--target", "vllm", "--preset", base)
    skipped = [layer["index"] for layer in judge.plan(plan)["layers"] if not layer["quantized"]]
    kl = judge.kl([plan, outer], TOKENS)
    cells = [f"{a:.4f} / {b:.4f} = {a / b:.2f}" for a, b in zip(kl[plan], kl[outer], strict=True)]
    print(Path(judge.model).name, skipped, *cells, sep=" | ", flush=True)


def print_model(judge: Judge) -> None:
    print_skips(judge)
    whole = [judge.written(f"lens{n}-in-all-layers", base=f"lens{n}", ignore=[]) for n in (3, 4)]
    sizes = {p: judge.plan(p)["bits_per_value"] for p in [*BUILT_IN, *whole, *OWN_THROUGHOUT]}
    for bits in BUDGETS:
        print_budget(judge, bits, sizes)


if __name__ == "__main__":
    for model_name in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            print_model(Judge(model_name, Path(scratch)))
