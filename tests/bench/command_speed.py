"""Times each command and the window's same jobs as whole processes, on a small and a large input.

    command_speed.py BIN [SECTION...]    # commands, window, gguf, long, streamed

On a GPU the model has Llama-3-8B's shape and random weights, reads bytes, and takes 16 GB in a
temporary folder. On a CPU it is SmolLM2-135M-Instruct. The text is Python's language reference.
`gguf` needs llama.cpp on the PATH. `long` and `streamed` need a GPU, and the latter 31 GB of disk.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from tuning_speed import save_model

sys.path.append(str(Path(__file__).parents[1] / "reference"))
from tiny_models import save_byte_tokenizer  # type: ignore[import-not-found]

HAS_GPU = torch.cuda.is_available()
SIZES = (2048, 32768) if HAS_GPU else (512, 8192)
LONGEST = 128 * 1024
FOUR = ("q8_0", "q5_1", "q4_1", "q4_0")
LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}


def timed(title: str, *command: object) -> float:
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    failure = f"  failed: {result.stderr.strip()[-300:]}" if result.returncode else ""
    repeated = "  (repeated in float32)" if "ran in float32" in result.stderr else ""
    print(f"{seconds:7.2f} s  {title}{repeated}{failure}", flush=True)
    return seconds


def presets(*names: object) -> list[object]:
    return [word for name in names for word in ("--preset", name)]


def forward_seconds(model: Any, tokens: int) -> float:
    """The faster of two passes in transformers, without logits."""
    ids, times = torch.randint(256, (1, tokens), device="cuda"), []
    with torch.inference_mode():
        for _ in range(2):
            start = time.perf_counter()
            model.model(ids, use_cache=False)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    return min(times)


class Bench:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder = programs, folder
        self.text = folder / "reference.txt"
        self.text.write_text("\n\n".join(topics.values()))

    @functools.cached_property
    def model(self) -> object:
        if not HAS_GPU:
            return "HuggingFaceTB/SmolLM2-135M-Instruct"
        folder = self.folder / "model"
        loaded = save_model(folder, max_position_embeddings=LONGEST)
        save_byte_tokenizer(folder)
        for tokens in (SIZES[1], LONGEST):
            print(f"{forward_seconds(loaded, tokens):7.2f} s  transformers' pass over {tokens}")
        del loaded
        torch.cuda.empty_cache()
        return folder

    def cli(self, title: str, *arguments: object) -> float:
        return timed(title, self.programs / "kvlens-cli", *arguments)

    def reading(self, command: str, tokens: int, title: str, *flags: object) -> float:
        text = ["--text", self.text, "--tokens", tokens]
        return self.cli(f"{command} {tokens}{title}", command, self.model, *text, *flags)

    def capture(self, tokens: int) -> Path:
        file = self.folder / f"{tokens}.safetensors"
        if not file.exists():
            self.reading("capture", tokens, ", bfloat16", "--dtype", "bfloat16", "-o", file)
        return file

    def commands(self) -> None:
        plan, study = self.folder / "plan.yaml", self.folder / "all.kvstudy"
        text = [self.model, "--text", self.text]
        self.cli("tune", "tune", *text, "--bits", 4.5, "-o", plan)
        self.cli("advise", "advise", *text, "--capacity", 2)
        self.cli("replies", "replies", *text, *presets("fp8"))
        for command in ("resolve", "estimate"):
            self.cli(command, command, self.model, *presets(plan))
        served = ["--to", "plugin", "-o", self.folder / "serve.yaml"]
        self.cli("export", "export", self.model, *presets(plan), *served)
        for tokens in SIZES:
            for name in ("turboquant_4bit_nc", "lens4", "lens3_graded", "wush3", "kvquant4"):
                self.cli(
                    f"analyze {tokens}, {name}", "analyze", self.capture(tokens), *presets(name)
                )
            self.reading("evaluate", tokens, "", *presets("q4_0"))
            self.reading("evaluate", tokens, ", exact last", *presets("q4_0"), "--keep-last", 128)
            self.reading("evaluate", tokens, ", the tuned plan", *presets(plan))
            self.reading("evaluate", tokens, ", four presets", *presets(*FOUR))
            self.reading("sensitivity", tokens, "", *presets("q4_0"))
            fitted = self.folder / "fitted.yaml"
            self.reading("calibrate", tokens, "", *presets("lens3_graded"), "-o", fitted)
            self.reading("study", tokens, "", *presets("q4_0"), "-o", study)
            self.cli(f"report {tokens}", "report", study, "-o", self.folder / "report.html")
        self.reading("needle", SIZES[0], "", *presets("q4_0"))

    def window(self) -> None:
        """Each starts the window, waits for the tab's results, and takes a picture."""
        start = [self.programs / "kvlens", "--screenshot", self.folder / "window.png"]
        start += ["--preset", "q4_0", "--view"]
        for tokens in SIZES:
            timed(f"window, error {tokens}", *start, "error", self.capture(tokens))
        for view in ("serving", "quality", "replies", "tune", "advice"):
            timed(f"window, {view}", *start, view, self.model, "--text", self.text)

    def gguf(self) -> None:
        """Both read chunks of 512 tokens. llama-perplexity scores only the second half of each."""
        if not shutil.which("llama-perplexity"):
            print("skipped: llama-perplexity is not on the PATH")
            return
        from test_llama_perplexity import save_gguf  # type: ignore[import-not-found]

        plain, threads = self.folder / "F32.gguf", len(os.sched_getaffinity(0))
        save_gguf(plain)
        for weights, chunks in (("Q4_K_M", 4), ("Q8_0", 16)):
            file = self.folder / f"{weights}.gguf"
            subprocess.run(
                ["llama-quantize", plain, file, weights], capture_output=True, check=True
            )
            start = ["llama-perplexity", "-m", file, "-c", 512, "-fa", "on", "-t", threads]
            start += [
                "--device",
                "none",
                "--no-warmup",
                "--kl-divergence-base",
                self.folder / "base",
            ]
            theirs = timed(
                "llama-perplexity, the base", *start, "-f", self.text, "--chunks", chunks
            )
            for kind in FOUR:
                types = ["--kl-divergence", "-ctk", kind, "-ctv", kind]
                theirs += timed(f"llama-perplexity, {kind}", *start, *types)
            flags = [
                "--text",
                self.text,
                "--tokens",
                512 * chunks,
                "--context",
                512,
                *presets(*FOUR),
            ]
            title = f"evaluate {512 * chunks} of {weights}, four presets"
            ours = self.cli(title, "evaluate", file, "--device", "cpu", *flags)
            print(f"{theirs / ours:7.2f} times as fast as the five runs of llama-perplexity")

    def long(self) -> None:
        if not HAS_GPU:
            print("skipped: there is no GPU")
            return
        self.reading("evaluate", LONGEST, "", *presets("q4_0"))

    def streamed(self) -> None:
        """16 layers of Llama-3-70B's widths, on the whole GPU and on 12 GiB of it."""
        if not HAS_GPU:
            print("skipped: there is no GPU")
            return
        folder = self.folder / "wide"
        save_model(folder, num_hidden_layers=16, **LLAMA_70B)
        save_byte_tokenizer(folder)
        torch.cuda.empty_cache()
        flags = ["--text", self.text, "--tokens", "32k", "--context", "4k", *presets("fp8", "q4_0")]
        self.cli("evaluate 8 windows, resident", "evaluate", folder, *flags)
        held = torch.empty(torch.cuda.mem_get_info()[0] - 12 * 2**30, dtype=torch.uint8, device=0)
        self.cli("evaluate 8 windows, streamed", "evaluate", folder, *flags)
        del held
        torch.cuda.empty_cache()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(sys.argv[1]), Path(scratch))
        for section in sys.argv[2:] or ("commands", "window", "gguf", "long", "streamed"):
            getattr(bench, section)()
