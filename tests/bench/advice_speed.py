"""Times `advise` and `replies`, the latter beside transformers' batched generation.

Run with the folder of the programs. On a GPU the model has Llama-3-8B's shape and random weights,
reads bytes, and takes 16 GB in a temporary folder. On a CPU it is SmolLM2-135M-Instruct.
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
from tuning_speed import save_model

sys.path.append(str(Path(__file__).parents[1] / "reference"))
import chat_corpus  # type: ignore[import-not-found]
from tiny_models import save_byte_tokenizer  # type: ignore[import-not-found]

HAS_GPU = torch.cuda.is_available()
PROMPTS, DTYPE = (64, "bfloat16") if HAS_GPU else (16, "float32")
REPLY_TOKENS = 128


class RoundingCache(transformers.DynamicCache):
    def update(self, *arguments: Any, **named: Any) -> Any:
        rounded = (side.to(torch.float8_e4m3fn).to(side.dtype) for side in arguments[:2])
        return super().update(*rounded, *arguments[2:], **named)


def timed(title: str, *arguments: object) -> Any:
    command = [str(Path(sys.argv[1]) / "kvlens-cli"), *map(str, arguments), "--json"]
    start = time.perf_counter()
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{title}: {time.perf_counter() - start:.1f} s for the whole process", flush=True)
    return result


def advise(title: str, model: object, *flags: object) -> None:
    advice = timed(f"advise on {title}", "advise", model, "--capacity", 2, *flags)
    print(f"  {advice['scored_tokens']} tokens in {advice['documents']} documents;", end=" ")
    print(f"{len(advice['alternatives']) + 1} plans; {advice['summary'][0]}", flush=True)


@torch.inference_mode()
def generate_in_transformers(name: str, chats: list[Any]) -> None:
    """The unquantized replies and those over an FP8 cache, each as one padded batch."""
    start = time.perf_counter()
    device = "cuda" if HAS_GPU else "cpu"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=DTYPE).to(device)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = [chat["messages"][:-1] for chat in chats[:PROMPTS]]
    inputs = tokenizer.apply_chat_template(
        prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
    ).to(device)
    loaded = time.perf_counter()
    for cache in (None, RoundingCache(config=model.config)):
        model.generate(
            **inputs, past_key_values=cache, max_new_tokens=REPLY_TOKENS, do_sample=False
        ).cpu()
    end = time.perf_counter()
    print(f"transformers: {end - loaded:.1f} s, after {loaded - start:.1f} s to load", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        if HAS_GPU:
            model = str(folder / "model")
            save_model(Path(model))
            torch.cuda.empty_cache()
            save_byte_tokenizer(model)
            chat_corpus.save_chat_template(Path(model))
        chats = chat_corpus.passage_chats()
        file = chat_corpus.write_lines(folder / "chats.jsonl", chats)
        advise("chats", model, "--text", file)
        flags = ["--prompts", PROMPTS, "--max-tokens", REPLY_TOKENS, "--dtype", DTYPE]
        timed("replies", "replies", model, "--text", file, "--preset", "fp8", *flags)
        advise("the anthology", model)
        generate_in_transformers(model, chats)
        short = chat_corpus.write_lines(folder / "short.jsonl", chat_corpus.short_chats(160))
        advise("short chats", model, "--text", short)


if __name__ == "__main__":
    main()
