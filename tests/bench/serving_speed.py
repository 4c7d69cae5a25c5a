"""Times the plugin beside vLLM's own FP8 cache, in the whole engine. Needs vLLM and a GPU.

    serving_speed.py MODEL PLAN.yaml     a plan, or a built-in preset, through the plugin
    serving_speed.py MODEL fp8           vLLM's own

Each run prints one line of JSON. The engine runs in this process. Otherwise vLLM has its defaults:
compiled, with CUDA graphs, asynchronous scheduling and prefix caching. Prompts are random, so no
prefix is hit.
"""

# mypy: disable-error-code="import-not-found"
import argparse
import json
import os
import statistics
import time
from itertools import count, pairwise
from typing import Any

import numpy as np
import torch
from vllm import LLM, SamplingParams

TOKENS = 8192
CONTEXT = 8704


class Bench:
    def __init__(self, model: str, plan: str, options: dict[str, Any]) -> None:
        cache: dict[str, Any] = {"kv_cache_dtype": "fp8"}
        if plan != "fp8":
            cache = {"kv_cache_dtype": "kvlens", "attention_backend": "KVLENS"}
            cache["additional_config"] = {"kvlens_plan": plan}
        sizes = {"max_model_len": CONTEXT, "max_num_batched_tokens": TOKENS, "max_num_seqs": 320}
        self.llm = LLM(model, skip_tokenizer_init=True, **sizes | cache | options)
        self.engine = self.llm.llm_engine
        self.scheduler = self.engine.engine_core.engine_core.scheduler
        self.random = np.random.default_rng(0)
        self.numbers = count()

    def add(self, tokens: int, new_tokens: int) -> str:
        prompt = {"prompt_token_ids": self.random.integers(3, 30000, tokens).tolist()}
        sampling = SamplingParams(
            temperature=0, max_tokens=new_tokens, ignore_eos=True, detokenize=False
        )
        name = str(next(self.numbers))
        self.engine.add_request(name, prompt, sampling)
        return name

    def prefill_rate(self, tokens: int, prompts: int) -> float:
        for _ in range(prompts):
            self.add(tokens, 1)
        start = time.perf_counter()
        while self.engine.has_unfinished_requests():
            self.engine.step()
        return tokens * prompts / (time.perf_counter() - start)

    def decode_step(self) -> tuple[int, float]:
        """The sequences and the median seconds of a step, once all that are added decode."""
        while self.scheduler.waiting or any(
            own.num_output_tokens < 3 for own in self.scheduler.running
        ):
            self.engine.step()
        clock = []
        for _ in range(24):
            self.engine.step()
            clock.append(time.perf_counter())
        return len(self.scheduler.running), statistics.median(b - a for a, b in pairwise(clock))

    def measure(self) -> dict[str, Any]:
        tokens = self.engine.vllm_config.cache_config.kv_cache_size_tokens
        self.prefill_rate(TOKENS, 2)
        result = {"kv_tokens": tokens, "prefill": self.prefill_rate(TOKENS, 8)}
        result["prefill_512"] = self.prefill_rate(512, 64)
        # Sequences decode while later ones are filled, so on average they end up 8k long.
        added: list[str] = []
        for batch in (1, 32, tokens // (TOKENS + 128)):
            added += [self.add(TOKENS - 64 - batch // 4, 560) for _ in range(batch - len(added))]
            running, seconds = self.decode_step()
            length = statistics.mean(own.num_tokens for own in self.scheduler.running)
            result[f"decode_{batch if batch <= 32 else 'full'}"] = {
                "sequences": running,
                "mean_tokens": length,
                "milliseconds": 1e3 * seconds,
                "tokens_per_second": running / seconds,
            }
        result["preemptions"] = sum(own.num_preemptions for own in self.scheduler.running)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("plan")
    parser.add_argument("--options", type=json.loads, default={}, help="more of LLM's, as JSON")
    given = parser.parse_args()
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # the scheduler is read in this process
    result = Bench(given.model, given.plan, given.options).measure()
    print(json.dumps({"plan": given.plan, "gpu": torch.cuda.get_device_name(), **result}))


if __name__ == "__main__":
    main()
