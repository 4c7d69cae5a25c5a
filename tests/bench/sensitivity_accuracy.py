"""Prints the table of docs/sensitivity.md: each head's predicted KL against its own trial.

Arguments: the folder of the programs, and any models.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from statistics import correlation, median

from lens_quality import MODELS, cli

TOKENS, HEADS_TRIED = 512, 40
CODECS = ("q4_0", "lloyd3_nc")
KEEP = {"first": 4, "last": 32}
TEXT = Path(__file__).parents[2] / "LICENSE"


def ranks(numbers: list[float]) -> list[int]:
    return [sorted(numbers).index(number) for number in numbers]


def print_row(model: str, codec: str, folder: Path) -> None:
    def preset(name: object, **settings: object) -> list[object]:
        file = folder / f"{name}.yaml"
        file.write_text(json.dumps({"kvlens": 1, "keep": KEEP, **settings}))
        return ["--preset", file]

    run = [model, "--text", TEXT, "--tokens", TOKENS, "--target", "none"]
    whole = preset("whole", key=codec, value=codec)
    (found,) = cli("sensitivity", *run, *whole)["results"]
    heads = [
        ({"layers": [layer["index"]], "heads": [head], side: codec}, kl)
        for layer in found["layers"]
        for side in ("key", "value")
        for head, kl in enumerate(layer[f"{side}_kl"])
    ]
    tried = random.Random(0).sample(heads, HEADS_TRIED)
    trials = [flag for i, (one, _) in enumerate(tried) for flag in preset(i, overrides=[one])]
    total, *measured = (r["kl_mean"] for r in cli("evaluate", *run, *whole, *trials)["results"])
    predicted = [kl for _, kl in tried]
    print(
        f"| {Path(model).name} | `{codec}` | {correlation(ranks(predicted), ranks(measured)):.2f} "
        f"| {median(p / m for p, m in zip(predicted, measured, strict=True)):.2f} "
        f"| {found['predicted_kl'] / total:.2f} |",
        flush=True,
    )


if __name__ == "__main__":
    for model_name in sys.argv[2:] or MODELS:
        for codec_name in CODECS:
            with tempfile.TemporaryDirectory() as scratch:
                print_row(model_name, codec_name, Path(scratch))
