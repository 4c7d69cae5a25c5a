"""The peer for `kvlens-cli bench`: the turboquant_4bit_nc sweep in PyTorch, on the same shape.

python tests/bench/pytorch_sweep.py [--tokens N] [--compile]
"""

import argparse

import torch
from torch.utils import benchmark

LAYERS, HEADS, DIM = 32, 8, 128
POSITIVE_CENTROIDS = [0.1284, 0.3881, 0.6569, 0.9424, 1.2563, 1.6179, 2.0684, 2.7309]


def layer_errors(
    keys: torch.Tensor, values: torch.Tensor, hadamard: torch.Tensor, centroids: torch.Tensor
) -> torch.Tensor:
    """Each head's key nmse and value nmse."""
    keys, values = keys.float() @ hadamard, values.float()
    norms = keys.norm(dim=-1, keepdim=True)
    levels = centroids[torch.bucketize(keys / norms, (centroids[1:] + centroids[:-1]) / 2)]
    lossy_keys = levels * (norms.half() / levels.norm(dim=-1, keepdim=True))
    low, high = values.aminmax(dim=-1, keepdim=True)
    step = (high - low) / 15
    lossy_values = ((values - low) / step + 0.5).floor() * step.half() + low.half()
    pairs = ((keys, lossy_keys), (values, lossy_values))
    return torch.stack([(x - y).square().sum((1, 2)) / x.square().sum((1, 2)) for x, y in pairs])


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=32768 if device == "cuda" else 2048)
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    arguments = parser.parse_args()

    torch.set_default_device(device)
    cache = torch.randn(LAYERS, 2, HEADS, arguments.tokens, DIM, dtype=torch.bfloat16)
    hadamard = torch.ones(1, 1)
    while len(hadamard) < DIM:
        hadamard = torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, hadamard)
    positive = torch.tensor(POSITIVE_CENTROIDS) / DIM**0.5
    centroids = torch.cat([-positive.flip(0), positive])
    errors = torch.compile(layer_errors) if arguments.compile else layer_errors

    def sweep() -> torch.Tensor:
        return torch.stack([errors(layer[0], layer[1], hadamard, centroids) for layer in cache])

    key_nmse, value_nmse = sweep().mean((0, 2)).tolist()
    timer = benchmark.Timer(
        "sweep()", globals={"sweep": sweep}, num_threads=torch.get_num_threads()
    )
    seconds = timer.blocked_autorange(min_run_time=3).median
    print(
        f"PyTorch {torch.__version__}, {'compiled' if arguments.compile else 'eager'}, {device}, "
        f"{arguments.tokens} synthetic tokens: measured {seconds * 1e6:.0f} us "
        f"(key nmse {key_nmse:.5f}, value nmse {value_nmse:.5f})"
    )


if __name__ == "__main__":
    main()
