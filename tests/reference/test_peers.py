"""KVarN, OSCAR and WUSH-KV, on a real layer's keys and values.

KVARN_SOURCE names a checkout of vLLM with KVarN, and OSCAR_SOURCE one of FutureMLS-Lab/OSCAR.
"""

import os
import runpy
import sys
import types
from pathlib import Path

import pytest
import scipy
import torch
from safetensors.torch import load_file, save_file

HEADS, DIM = 3, 64
HADAMARD = torch.tensor(scipy.linalg.hadamard(DIM)).double() / DIM**0.5


def source(name):
    if name not in os.environ:
        pytest.skip(f"{name} is not set")
    return Path(os.environ[name])


def half_of_layer(capture, half):
    tensors = load_file(capture)
    parts = {name: tensors[f"layers.11.{name}"] for name in ("key", "value", "query")}
    return {name: x.chunk(2, 1)[half].float().contiguous() for name, x in parts.items()}


@pytest.fixture(scope="module")
def fitted_on(sample_capture):
    return half_of_layer(sample_capture, 0)


@pytest.fixture(scope="module")
def layer(sample_capture):
    return half_of_layer(sample_capture, 1)


@pytest.fixture
def run(cli, probe, fitted_on, layer, tmp_path, device):
    """The decoded keys and values, and the calibrated matrices, of a preset."""

    def saved(tensors):
        save_file({f"layers.0.{name}": x for name, x in tensors.items()}, tmp_path / "in")
        return tmp_path / "in"

    def run(preset, calibrates=True):
        plan = tmp_path / "plan.yaml"
        bases = {}
        if calibrates:
            capture = saved(fitted_on)
            entries = cli.json("calibrate", capture, "--preset", preset, "-o", plan)["calibration"]
            fits = load_file(f"{plan}.fits")
            ids = [line.split("'")[1] for line in plan.read_text().splitlines() if "fits:" in line]
            for entry, name in zip(entries, ids, strict=True):
                bases[entry["side"]] = fits[f"{name}.0.basis"].view(HEADS, DIM, DIM).double()
        probe("encode", saved(layer), plan if calibrates else preset, device, tmp_path / "out")
        decoded = load_file(tmp_path / "out")
        return {side: decoded[f"{side}.decoded"].double() for side in ("key", "value")}, bases

    return run


def share_far_apart(ours, theirs):
    """Of the values; one that lies on a boundary between levels may go either way."""
    return float(((ours - theirs).abs() > 5e-3 * theirs.std()).double().mean())


def moment(rows):
    return rows.double().mT @ rows.double() / rows.shape[-2]


def test_kvarn_is_its_authors(run, layer, monkeypatch):
    root = source("KVARN_SOURCE") / "vllm"
    sinkhorn = runpy.run_path(str(root / "model_executor/layers/quantization/kvarn/sinkhorn.py"))
    name = "vllm.model_executor.layers.quantization.kvarn.sinkhorn"
    monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**sinkhorn))
    store = runpy.run_path(str(root / "v1/attention/ops/kvarn_store.py"))
    decoded, _ = run("kvarn_k4v2", calibrates=False)
    for side, bits, step, other in (("key", 4, "col", "row"), ("value", 2, "row", "col")):
        oriented = (lambda tiles: tiles.mT) if side == "key" else (lambda tiles: tiles)
        ours, exact = (
            oriented((x[side].double() @ HADAMARD).view(-1, 128, DIM)) for x in (decoded, layer)
        )
        balanced, columns, rows = sinkhorn["variance_normalize_batched"](exact, 8)
        pack = store[f"kvarn_store_tile_{side[0]}_batch_from_sinkhorn"]
        record = pack(balanced, columns[:, 0], rows[..., 0], bits)
        shifts = torch.arange(0, 8, bits)
        codes = (record["q_packed_uint8"][..., None] >> shifts).flatten(-2) % 2**bits
        steps, lows, scales = (
            record[f"{part}_{side[0].upper()}"].double()
            for part in (f"s_{step}", "zp", f"s_{other}")
        )
        theirs = (codes * steps[..., None] + lows[..., None]) * scales[:, None]
        assert share_far_apart(ours, theirs) < 1e-3


def test_oscar_is_its_authors(run, fitted_on, layer, tmp_path):
    oscar = runpy.run_path(str(source("OSCAR_SOURCE") / "rotation" / "compute_kv_rotation.py"))
    decoded, bases = run("oscar2")
    for side, target, ratio in (("key", "qqt", 0.96), ("value", "sst", 0.92)):
        for name, tensor in fitted_on.items():
            (tmp_path / name[0]).mkdir(exist_ok=True)
            # KV Lens takes the first token for an attention sink, and does not fit on it.
            dumped = tensor if name == "query" else tensor[:, 1:]
            torch.save(dumped.transpose(0, 1), tmp_path / name[0] / "1.pt")
        axes, variances = oscar[f"compute_{target}"](tmp_path, 1, DIM)
        # An eigenvector's sign is arbitrary.
        order = oscar["make_br_perm_matrix"](variances)
        signs = (axes * (bases[side][0] @ (HADAMARD @ order).T)).sum(0).sign()
        rotation = oscar["compose_rotation"](axes * signs, variances, HADAMARD, "r_h_pbr")
        assert (bases[side] - rotation).abs().max() < 1e-3

        rotated = layer[side].double() @ bases[side]
        limit = rotated.abs().sort().values[..., int(ratio * DIM), None]
        theirs = oscar["simulate_int2_asym"](rotated.clamp(-limit, limit))
        assert share_far_apart(decoded[side] @ bases[side], theirs) < 1e-3


def test_wushs_transform_has_the_papers_defining_properties(run, fitted_on, layer):
    """Its authors' code for caches is not published, so this holds it to their formulas."""
    decoded, bases = run("wush3")
    basis, keys, queries = bases["key"], fitted_on["key"], fitted_on["query"]
    spread, cost = (
        matrix + 0.01 * matrix.diagonal(0, 1, 2).mean(-1)[:, None, None] * torch.eye(DIM)
        for matrix in (moment(keys[:, 1:]), moment(queries.view(HEADS, -1, DIM)))
    )
    new_spread = basis.mT @ spread @ basis
    new_cost = basis.inverse() @ cost @ basis.inverse().mT
    for own, other, before in zip(new_spread, new_cost, spread, strict=True):
        assert torch.allclose(own.diagonal(), before.trace() / DIM, rtol=1e-3)
        assert torch.allclose(own / own.trace(), other / other.trace(), atol=1e-5)

    exact = layer["key"].double() @ basis
    step = 0.586 * exact.square().mean(-1, keepdim=True).sqrt()  # Max's, for 8 levels
    theirs = ((exact / step).floor().clamp(-4, 3) + 0.5) * step
    assert share_far_apart(decoded["key"] @ basis, theirs) < 1e-3
