"""Our KL and perplexity against llama-perplexity's. tests/engines installs llama.cpp.

Run it with -s to see the tables of docs/rounding.md and docs/gguf.md.
"""

import functools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from conftest import ROOT, SMOL
from gguf_models import gguf_parts, write_gguf

CHUNK = 512
TYPES = ["q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]
PRESETS = [name + rotation for name in TYPES for rotation in ("", "_unrotated")]

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-perplexity"), reason="llama-perplexity is not on the PATH"
)


def save_gguf(path):
    """The model in float32, so that only the cache is rounded."""
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        folder = Path(huggingface_hub.hf_hub_download(SMOL, name)).parent
    pieces = json.loads((folder / "tokenizer.json").read_text())["model"]

    def add_vocabulary(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(sorted(pieces["vocab"], key=pieces["vocab"].get))
        writer.add_token_merges(pieces["merges"])
        writer.add_add_bos_token(False)

    write_gguf(path, "llama", *gguf_parts(folder, "llama"), add_vocabulary)


class Comparison:
    """Both programs on the CPU, over the first chunks of the anthology."""

    def __init__(self, cli, model, chunks):
        self.cli, self.model, self.tokens = cli, model, CHUNK * chunks
        self.base, self.ids = (model.with_suffix(f".{chunks}.{end}") for end in ("base", "json"))
        log = self.run("-f", ROOT / "resources" / "anthology.txt", "--chunks", chunks)
        self.their_perplexity = float(re.search(r"PPL = ([\d.]+)", log)[1])
        # The tokens follow a name of 8 bytes and three sizes.
        ids = np.fromfile(self.base, np.int32, self.tokens, offset=20)
        self.ids.write_text(json.dumps(ids.tolist()))

    def run(self, *arguments, **environment):
        files = ["-m", self.model, "--kl-divergence-base", self.base]
        common = ["-c", CHUNK, "-b", CHUNK, "-fa", "on", "--device", "none", "--no-warmup"]
        return subprocess.run(
            ["llama-perplexity", *map(str, [*files, *common, *arguments])],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | environment,
            check=True,
        ).stdout

    def their_kl(self, preset):
        kind = preset.removesuffix("_unrotated")
        unrotated = str(int(kind != preset))
        types = ["-ctk", kind, "-ctv", kind]
        log = self.run("--kl-divergence", *types, LLAMA_ATTN_ROT_DISABLE=unrotated)
        return float(re.search(r"Mean +KLD: +([\d.]+)", log)[1])

    def our_kl(self, preset):
        """On the positions that llama-perplexity scores: each chunk's second half, but its last."""
        flags = [
            "--token-ids",
            self.ids,
            "--tokens",
            self.tokens,
            "--context",
            CHUNK,
            "--device",
            "cpu",
        ]
        (result,) = self.cli.json("evaluate", self.model, "--preset", preset, *flags)["results"]
        return np.reshape(result["kl_by_position"], (-1, CHUNK))[:, CHUNK // 2 : -1].mean()

    def our_perplexity(self, model_probe):
        """On the same positions."""
        ids, capture, logits = (self.model.with_name(name) for name in ("ids", "capture", "logits"))
        losses = []
        for chunk in np.reshape(json.loads(self.ids.read_text()), (-1, CHUNK)):
            ids.write_text(json.dumps(chunk.tolist()))
            model_probe("check", self.model, ids, "cpu", capture, logits)
            rows = np.fromfile(logits, np.float32).reshape(CHUNK, -1)[CHUNK // 2 : -1]
            chosen = rows[np.arange(len(rows)), chunk[CHUNK // 2 + 1 :]]
            losses.append(np.log(np.exp(rows - chosen[:, None], dtype=float).sum(1)))
        return np.exp(np.mean(losses))

    def ratio(self, preset):
        theirs, ours = self.their_kl(preset), self.our_kl(preset)
        print(f"\n| `{preset}` | {theirs:.3g} | {ours:.3g} | {ours / theirs:.2f} |")
        return ours / theirs


@pytest.fixture(scope="module")
def comparison(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama.cpp")
    save_gguf(folder / "F32.gguf")

    @functools.cache
    def compare(weights, chunks):
        model = folder / f"{weights}.gguf"
        if not model.exists():
            command = ["llama-quantize", folder / "F32.gguf", model, weights]
            subprocess.run(command, capture_output=True, check=True)
        return Comparison(cli, model, chunks)

    yield compare
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("weights", "preset"),
    [*(("F32", preset) for preset in PRESETS), ("Q8_0", "q4_0"), ("Q4_K_M", "q4_0")],
)
def test_kl_is_within_15_percent_of_llama_perplexitys(comparison, weights, preset):
    ratio = comparison(weights, 4).ratio(preset)
    if abs(ratio - 1) > 0.1:  # a few positions carry much of the KL, so a short text is noisy
        ratio = comparison(weights, 10).ratio(preset)
    assert ratio == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("weights", ["F16", "Q8_0", "Q4_K_M", "IQ4_XS", "IQ3_S"])
def test_perplexity_is_within_1_percent_of_llama_perplexitys(comparison, model_probe, weights):
    both = comparison(weights, 4)
    theirs, ours = both.their_perplexity, both.our_perplexity(model_probe)
    print(f"\n| {weights} | {theirs:.3f} | {ours:.3f} | {ours / theirs - 1:+.2%} |")
    assert ours == pytest.approx(theirs, rel=0.01)
