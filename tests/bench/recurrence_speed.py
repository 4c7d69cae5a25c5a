"""Times the recurrent mixers, and models that have them, beside transformers.

The widths are Qwen3.5-27B's and Nemotron-3-Nano's, with random weights. On a GPU, the packages
flash-linear-attention and mamba-ssm must be installed; only their Triton kernels are used.
"""

import argparse
import contextlib
import importlib
import inspect
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors.torch import save_file

ROUNDS, WARM_UPS = 12, 3
STEPS = 64
MODELS: dict[str, dict[str, Any]] = {
    "Qwen3.5-27B": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 16,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 48,
    },
    "Nemotron-3-Nano": {
        "model_type": "nemotron_h",
        "hybrid_override_pattern": "MEMEM*EMEMEM*",
        "hidden_size": 2688,
        "mamba_num_heads": 64,
        "num_key_value_heads": 2,
        "n_routed_experts": 128,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1856,
        "moe_shared_expert_intermediate_size": 3712,
    },
}
SCANS = (
    "torch_chunk_gated_delta_rule",
    "torch_recurrent_gated_delta_rule",
    "mamba2_chunk_scan",
    "mamba2_selective_state_update",
)


@dataclass
class Subject:
    """A model's config, and its code in transformers."""

    name: str
    device: str

    def __post_init__(self) -> None:
        self.config = transformers.AutoConfig.for_model(
            **MODELS[self.name], vocab_size=4096, max_position_embeddings=16384
        )
        self.is_mamba = self.config.model_type == "nemotron_h"
        family = "nemotron_h" if self.is_mamba else "qwen3_5"
        self.code = importlib.import_module(f"transformers.models.{family}.modeling_{family}")

    def mixer(self) -> Any:
        kind = self.code.NemotronHMamba2Mixer if self.is_mamba else self.code.Qwen3_5GatedDeltaNet
        with torch.device(self.device):
            return kind(self.config, 0).eval()

    def variants(self, with_triton: bool = True) -> Iterator[str]:
        """Switches transformers' kernels, and names each choice while it holds."""
        scans = [name for name in SCANS if hasattr(self.code, name)]
        plain = {name: inspect.unwrap(getattr(self.code, name)) for name in scans}
        with mock.patch.multiple(self.code, **plain):
            yield "transformers, PyTorch"
        if with_triton:
            yield "transformers, Triton scan"
            with self.triton_around_scan():
                yield "transformers, all Triton"

    @contextlib.contextmanager
    def triton_around_scan(self) -> Iterator[None]:
        convolution = importlib.import_module("fla.modules.causal_conv1d.ops")
        norms = importlib.import_module("mamba_ssm.ops.triton.layernorm_gated")

        def convolve(x: Any, weight: Any, bias: Any, activation: str, **_: Any) -> Any:
            return convolution.causal_conv1d(x.mT, weight, bias, activation=activation)[0].mT

        def update(x: Any, state: Any, weight: Any, bias: Any, activation: str) -> Any:
            y, _ = convolution.causal_conv1d_update(
                x[..., 0], state, None, weight, bias, activation
            )
            return y[..., None]

        def normalize(norm: Any, x: Any, gate: Any) -> Any:
            return norms.rmsnorm_fn(
                x,
                norm.weight,
                None,
                gate,
                norm.variance_epsilon,
                getattr(norm, "group_size", None),
                norm_before_gate=not self.is_mamba,
            )

        norm = self.code.Zamba2RMSNormGated if self.is_mamba else self.code.Qwen3_5RMSNormGated
        with (
            mock.patch.multiple(self.code, causal_conv1d_fn=convolve, causal_conv1d_update=update),
            mock.patch.object(norm, "forward", normalize),
        ):
            yield


def seconds_of(work: Callable[[], torch.Tensor]) -> list[float]:
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()[0, 0, 0].item()  # waits for the device
        seconds.append(time.perf_counter() - start)
    return seconds


def report(name: str, seconds: list[float], calls: int = 1) -> None:
    ms = [1e3 * each / calls for each in seconds[WARM_UPS:]]
    print(f"  {name:30} {statistics.median(ms):9.3f} ms ({min(ms):.3f} to {max(ms):.3f})")


def probe_seconds(*command: object) -> list[float]:
    return [float(word) for word in subprocess.check_output(list(map(str, command))).split()]


def time_mixer(subject: Subject, job: tuple[str, int, int], programs: Path, folder: Path) -> None:
    dtype, batch, tokens = job
    calls = STEPS if tokens == 1 and subject.device == "cuda" else 1
    print(f"{subject.name}'s mixer, {dtype}, {batch} x {tokens} tokens")
    mixer = subject.mixer().to(getattr(torch, dtype))
    x = torch.randn(batch, tokens, subject.config.hidden_size).to(mixer.out_proj.weight)

    def run(cache: Any) -> Any:
        return [mixer(x, cache) for _ in range(calls)][-1]

    def project() -> Any:
        inputs = [each(x) for name, each in mixer.named_children() if name.startswith("in_proj")]
        return mixer.out_proj(inputs[0][..., : mixer.out_proj.in_features])

    # In float32, Triton's products round their operands to 10 bits.
    with_triton = subject.device == "cuda" and dtype != "float32"
    for variant in subject.variants(with_triton):
        cache = transformers.DynamicCache(config=subject.config) if tokens == 1 else None
        report(variant, seconds_of(partial(run, cache)), calls)
    report(
        "the projections alone", seconds_of(lambda: [project() for _ in range(calls)][-1]), calls
    )

    subject.config.save_pretrained(folder)
    weights = {f"mixer.{name}": each for name, each in mixer.state_dict().items()}
    save_file(weights, folder / "model.safetensors")
    case = {"dtype": dtype, "batch": batch, "calls": [tokens] * calls, "rounds": ROUNDS}
    (folder / "case.json").write_text(json.dumps(case))
    probe = programs / "kvlens-mixer-probe"
    report("KV Lens", probe_seconds(probe, "time", subject.device, folder), calls)


def time_model(subject: Subject, programs: Path, folder: Path) -> None:
    """As capture_speed.py does: the weights are on the GPU, and no logits are computed."""
    print(f"{subject.config.num_hidden_layers} layers of {subject.name}, bfloat16, 8192 tokens")
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(subject.config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.eval().save_pretrained(folder)
    ids = torch.randint(subject.config.vocab_size, (1, 8192), device="cuda")
    (folder / "ids.json").write_text(json.dumps(ids[0].tolist()))
    probe, arguments = programs / "kvlens-model-probe", (folder, folder / "ids.json", "cuda")
    report("KV Lens", probe_seconds(probe, "time", *arguments))
    for variant in subject.variants():
        report(variant, seconds_of(lambda: model.model(ids, use_cache=True).last_hidden_state))

    def generate_token(cache: Any) -> Any:
        return model(ids[:, -1:], past_key_values=cache).logits

    print("The same, for each token that follows")
    torch.cuda.empty_cache()
    report("KV Lens", probe_seconds(probe, "generate", *arguments))
    for variant in subject.variants():
        cache = model.model(ids, use_cache=True).past_key_values
        report(variant, seconds_of(partial(generate_token, cache)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the built programs")
    parser.add_argument("--model", choices=MODELS, help="only this one")
    parser.add_argument("--only", choices=["mixers", "models"])
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU")
    jobs = [("float32", 1, 512), ("float32", 1, 1)]
    if device == "cuda":
        jobs = [("bfloat16", 1, 8192), ("bfloat16", 1, 1), ("float32", 1, 8192)]
    for name in [arguments.model] if arguments.model else MODELS:
        subject = Subject(name, device)
        for job in jobs if arguments.only != "models" else []:
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                time_mixer(subject, job, arguments.programs, Path(folder))
        if device == "cuda" and arguments.only != "mixers":
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                time_model(subject, arguments.programs, Path(folder))


if __name__ == "__main__":
    main()
