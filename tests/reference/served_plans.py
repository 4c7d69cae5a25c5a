"""Small models with plans for them, and the workbench's own log-probabilities to compare with."""

import json

import kvlens
import numpy as np
from tiny_models import CONFIGS, random_model, save_byte_tokenizer

# Sizes that every kernel takes, ours and vLLM's.
SERVED = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 128,
    "head_dim": 64,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
}
# Coarse, so that a token that is wrongly exact, or wrongly not, shows.
MIXED = """kvlens: 1
name: mixed
key: graded2
value: unbiased2
keep: {first: 4, last: 24}
overrides:
  - {layers: [-1], key: graded3}
  - {layers: [-1], heads: [1], key: graded4, value: unbiased3}
"""


def save_served_model(name, folder, **changes):
    family, settings = CONFIGS[name]
    model = random_model(family, settings | SERVED | changes).half().requires_grad_(False)
    # With larger weights, each code that rounding flips would flip many in later layers.
    for key, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.mul_(0.4)
        if "q_norm" in key and family == "gemma4_text":  # which does not scale its scores
            parameter.mul_(0.1)
    model.save_pretrained(folder)
    save_byte_tokenizer(folder)
    return folder


def calibrated(cli, model, text):
    """The path of a plan, with its fits."""
    (draft := model.with_suffix(".draft.yaml")).write_text(text)
    plan = model.with_suffix(".yaml")
    cli("calibrate", model, "--preset", draft, "--tokens", 512, "--device", "cpu", "-o", plan)
    return plan


def random_tokens(count, seed):
    return np.random.default_rng(seed).integers(3, 256, count).tolist()


def simulated(cli, model, plan, sequences):
    """For each sequence, each next token's log-probability: with the plan, and with no codec."""
    ids, saved = model.with_suffix(".ids.json"), model.with_suffix(".kvstudy")
    ids.write_text(json.dumps(sequences))
    options = ["--token-ids", ids, "--target", "plugin", "--device", "cpu", "--results-only"]
    cli("study", model, "--preset", plan, *options, "-o", saved)
    study = kvlens.open_study(saved)
    ends = np.cumsum([len(tokens) for tokens in sequences])[:-1]
    return [
        [part[:-1] for part in np.split(study.numbers(record["log_probability"]), ends)]
        for record in (study.results["qualities"][0], study.results["baselines"][0])
    ]


def distance(served, planned, exact):
    """How far from the simulation, as a share of how far that is from the unquantized model."""
    served, planned, exact = (np.concatenate(parts) for parts in (served, planned, exact))
    return float(np.abs(served - planned).mean() / np.abs(planned - exact).mean())
