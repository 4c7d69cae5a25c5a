"""transformers, run as a server runs a chat: prompts are prefilled, and replies are decoded."""

import torch
from exact_model import WholeCache
from quantized_attention import fp8

# This engine and GPU prefill over the unquantized new tokens, and leave the queries alone.
EXACT_PREFILL = ["--target", "sglang", "--gpu", "a100"]


class Fp8Cache(WholeCache):
    def __init__(self, model, has_exact_prefill=False):
        super().__init__(model)
        self.has_exact_prefill = has_exact_prefill
        self.is_prefilling = True

    def update(self, keys, *arguments):
        new = keys.shape[2] if self.has_exact_prefill and self.is_prefilling else 0
        sides = super().update(keys, *arguments)
        end = sides[0].shape[2] - new
        return tuple(torch.cat([fp8(side[:, :, :end]), side[:, :, end:]], 2) for side in sides)


@torch.no_grad()
def served(model, ids, replies, cache):
    """The log-probabilities at each position. A reply's last token starts the next request."""
    logits, at = [], 0
    for begin, end in [*replies, (len(ids), len(ids))]:
        for piece, is_prompt in [(ids[at:begin], True), (ids[begin : end - 1], False)]:
            cache.is_prefilling = is_prompt
            if piece:
                logits.append(model(torch.tensor([piece]), past_key_values=cache).logits[0])
        at = end - 1
    return torch.cat(logits).double().log_softmax(-1)


@torch.no_grad()
def greedy(model, prompt, cache, count, stops):
    made, feed = [], prompt
    while len(made) < count and not stops & set(made):
        made.append(int(model(torch.tensor([feed]), past_key_values=cache).logits[0, -1].argmax()))
        cache.is_prefilling, feed = False, made[-1:]
    return made
