"""transformers' models, with codecs that others wrote applied inside their attention."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from exact_model import WholeCache, load_model
from transformers.masking_utils import eager_mask


def fp8(x):
    return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def ggml(name):
    def round_trip(x):
        import gguf

        kind = gguf.GGMLQuantizationType[name]
        decoded = gguf.dequantize(gguf.quantize(x.cpu().numpy(), kind), kind)
        return torch.from_numpy(decoded).to(x.device)

    return round_trip


q4_0 = ggml("Q4_0")


def kivi2(x, over):
    """Two bits between the ends of each group of 32, along the axis `over`."""
    groups = x.movedim(over, -1).unflatten(-1, (-1, 32))
    low, high = groups.aminmax(dim=-1, keepdim=True)
    step = (high - low) / 3
    levels = ((groups - low) / step).round()
    return (levels * step.half() + low.half()).flatten(-2).movedim(-1, over)


def int8_rows(x):
    step = x.abs().amax(-1, keepdim=True) / 127
    return (x / step).round() * step


@dataclass
class Side:
    codec: object = None
    first: int = 0
    last: int = 0
    group: int = 1

    def stored(self, exact):
        """The cache as it is at this length."""
        end = max(exact.shape[2] - self.last, 0) // self.group * self.group
        if self.codec is None or end <= self.first:
            return exact
        stored = exact.clone()
        stored[:, :, self.first : end] = self.codec(exact[:, :, :end])[:, :, self.first :]
        return stored


@dataclass
class Scheme:
    key: Side = field(default_factory=Side)
    value: Side = field(default_factory=Side)
    layers: object = None
    operands: object = None
    queries: object = None


class Reference:
    def __init__(self, folder):
        self.scheme = Scheme()
        transformers.AttentionInterface.register("quantized", self.attend)
        transformers.AttentionMaskInterface.register("quantized", eager_mask)
        self.model = load_model(Path(folder), "quantized")

    def attend(self, module, query, key, value, mask, scaling=None, **_):
        scheme = self.scheme
        if scheme.layers is not None and module.layer_idx not in scheme.layers:
            scheme = Scheme()
        query = scheme.queries(query) if scheme.queries else query
        rounded = scheme.operands or (lambda x: x)
        key, value = (
            side.stored(exact).repeat_interleave(query.shape[1] // exact.shape[1], 1)
            for side, exact in ((scheme.key, key), (scheme.value, value))
        )
        scores = rounded(query) @ key.mT * scaling + mask
        return (rounded(scores.softmax(-1)) @ value).transpose(1, 2).contiguous(), None

    @torch.no_grad()
    def log_probabilities(self, ids, scheme=None, token_by_token=False):
        self.scheme = scheme or Scheme()
        cache = WholeCache(self.model)
        steps = torch.tensor([ids]).split(1 if token_by_token else len(ids), 1)
        logits = [self.model(step, past_key_values=cache).logits[0] for step in steps]
        return torch.cat(logits).double().log_softmax(-1)

    def kl(self, ids, scheme, token_by_token=False):
        exact = self.log_probabilities(ids)
        lossy = self.log_probabilities(ids, scheme, token_by_token)
        return (exact.exp() * (exact - lossy)).sum(-1)

    def continuation(self, ids, count, scheme):
        self.scheme = scheme
        cache, feed, made = WholeCache(self.model), list(ids), []
        with torch.no_grad():
            while len(made) < count:
                logits = self.model(torch.tensor([[feed.pop(0)]]), past_key_values=cache).logits
                if not feed:
                    made.append(int(logits.argmax()))
                    feed = made[-1:]
        return made
