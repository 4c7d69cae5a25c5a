"""Times decoding in transformers over kvlens.Cache, its quantized cache and its plain one.

    cache_speed.py MODEL PLAN.yaml [--tokens 32768]

The quantized cache needs optimum-quanto.
"""

# mypy: disable-error-code="no-untyped-call"
import argparse
import statistics
import time
from itertools import pairwise
from typing import Any

import kvlens
import torch
import transformers


class Clock(transformers.StoppingCriteria):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        input_ids[0, -1].item()  # waits for the GPU
        self.times.append(time.perf_counter())
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("plan")
    parser.add_argument("--tokens", type=int, nargs="+", default=[2048, 32768])
    given = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(given.model)
    model.to(device)
    ours = kvlens.Cache(given.plan, model)
    caches = {
        "kvlens": lambda: ours,
        "quanto, 4 bits": lambda: transformers.QuantizedCache("quanto", model.config),
        "unquantized": lambda: transformers.DynamicCache(config=model.config),
    }
    for name, make in caches.items():
        for tokens in [256, *given.tokens]:  # the first warms up
            ids = torch.randint(model.config.vocab_size, (1, tokens), device=device)
            cache, clock = make(), Clock()
            options = {"max_new_tokens": 24, "min_new_tokens": 24, "do_sample": False}
            model.generate(ids, past_key_values=cache, stopping_criteria=[clock], **options)
            prefill, *steps = (b - a for a, b in pairwise(clock.times))
            step = 1e3 * statistics.median(steps)
            print(f"{name}, {tokens} tokens: prefill {prefill:.2f} s, step {step:.1f} ms")
            ours.reset()


if __name__ == "__main__":
    main()
