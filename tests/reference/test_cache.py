"""kvlens.Cache in transformers, against the workbench and against transformers' own cache."""

import copy
import gc
import json

import kvlens
import pytest
import torch
import transformers
from conftest import ROOT, SMOL
from kvlens.attention import LayerAttention, Pool, Scores
from kvlens.hf import routing
from kvlens.plan import plan_for
from kvlens.step import Pages, Step
from served_plans import MIXED, calibrated, distance, random_tokens, save_served_model, simulated
from tiny_models import save_multimodal_model, save_tiny_model


def load(folder, device="cpu", **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", **options
    )
    return model.to(device).requires_grad_(False)


def left_padded(sequences, device):
    width = max(map(len, sequences))
    ids = torch.tensor([[0] * (width - len(tokens)) + tokens for tokens in sequences])
    return {"input_ids": ids.to(device), "attention_mask": (ids != 0).long().to(device)}


def in_chunks(model, cache, sequences, sizes):
    """Each sequence's log-probabilities, with the batch fed in chunks of these sizes in turn."""
    ids, mask = left_padded(sequences, model.device).values()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    logits, start = [], 0
    while start < ids.shape[1]:
        end = start + sizes[len(logits) % len(sizes)]
        new = {"input_ids": ids[:, start:end], "position_ids": positions[:, start:end]}
        logits.append(model(**new, attention_mask=mask[:, :end], past_key_values=cache).logits)
        start = end
    chosen = torch.cat(logits, 1)[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0].cpu()
    return [row[1 - len(tokens) :].numpy() for row, tokens in zip(chosen, sequences, strict=True)]


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt-oss", "gemma4", "qwen3.5", "nemotron-h"])
def test_a_padded_batch_in_any_chunks_is_what_the_workbench_simulates(cli, tmp_path, device, name):
    sizes = {"global_head_dim": 128} if name == "gemma4" else {}
    folder = save_served_model(name, tmp_path / "model", **sizes)
    plan = calibrated(cli, folder, MIXED.replace("[-1]", f"[{last_cached_layer(cli, folder)}]"))
    sequences = [random_tokens(count, count) for count in (230, 3, 101)]
    model = load(folder, device)
    # Recurrent layers of transformers take a prompt whole.
    sizes = [220] + [1] * 10 if name in ("qwen3.5", "nemotron-h") else [90, 1, 1, 7, 40, 1]
    served = in_chunks(model, kvlens.Cache(plan, model), sequences, sizes)
    assert distance(served, *simulated(cli, folder, plan, sequences)) < (
        0.1 if device == "cpu" else 0.3
    )


def last_cached_layer(cli, folder):
    return cli.json("resolve", folder, "--preset", "none")["layers"][-1]["index"]


def flash_by_definition(problem):
    """FlashAttention's contract, with its +inf for a query that sees nothing."""
    group = problem.queries.shape[1] // problem.keys.shape[1]
    outputs, sums = [], []
    spans = (
        zip(starts, starts[1:], strict=False)
        for starts in (problem.query_starts, problem.key_starts)
    )
    for rows, tokens in zip(*spans, strict=True):
        keys, values = (
            side[slice(*tokens)].repeat_interleave(group, 1)
            for side in (problem.keys, problem.values)
        )
        scores = (
            torch.einsum("qhd,khd->hqk", problem.queries[slice(*rows)], keys) * problem.scores.scale
        )
        age = torch.arange(rows[0] - rows[1], 0)[:, None] - torch.arange(-len(keys), 0)
        scores.masked_fill_((age < 0) | (age >= (problem.window or 1 << 30)), -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), values))
        sums.append(scores.logsumexp(-1).nan_to_num(neginf=torch.inf))
    return torch.cat(outputs), torch.cat(sums, 1)


@pytest.mark.parametrize("keep", ["{first: 4, last: 24}", "{first: 20}", "{last: 1}", "{last: 50}"])
def test_decoding_for_flash_attention_gives_what_the_fused_kernel_does(tmp_path, monkeypatch, keep):
    model = load(save_served_model("gpt-oss", tmp_path / "model"))
    (plan := tmp_path / "plan.yaml").write_text(f"kvlens: 1\nkey: q4_0\nvalue: q4_0\nkeep: {keep}")
    attend = LayerAttention.attend
    errors = []

    def both_ways(self, step, queries, outputs, packed, exact, scores, flash):
        decoded = torch.full_like(outputs, torch.nan)
        attend(self, step, queries, decoded, packed, exact, scores, flash_by_definition)
        attend(self, step, queries, outputs, packed, exact, scores, None)
        errors.append(((decoded - outputs).norm(dim=-1) / outputs.norm(dim=-1)).max())

    monkeypatch.setattr(LayerAttention, "attend", both_ways)
    monkeypatch.setattr("kvlens.step.GATHERED_TOKENS", 300)
    sequences = [random_tokens(count, count) for count in (20, 130, 230, 229, 100)]
    in_chunks(model, kvlens.Cache(plan, model), sequences, [35, 1, 75, 3])
    assert len(errors) > 20
    assert torch.stack(errors).max() < 2e-3


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_each_rank_computes_its_share_of_the_heads(cli, tmp_path, device, ranks):
    folder = save_served_model("llama", tmp_path / "model")
    plan = plan_for(calibrated(cli, folder, MIXED), load(folder).config, str(folder))
    layer = plan.layers[-1]
    torch.manual_seed(0)
    queries, keys, values = (torch.randn(64, heads, 64).half().to(device) for heads in (8, 4, 4))
    numbers = torch.arange(65, device=device)
    step = Step(numbers[:64], numbers[64:].int(), numbers[::64].int(), [64], [0, 64])
    pages = Pages(numbers[None, :4].int(), 16, numbers[:64])

    def outputs_of(rank, count):
        own = LayerAttention(plan, layer, queries, rank, count)
        pools = [
            Pool(torch.zeros(4, 16, size, dtype=torch.uint8, device=device), pages)
            for size in plan.token_bytes(layer, count)
        ]
        first = rank * 4 // count
        kv_heads = slice(first, first + max(4 // count, 1))
        own.append(step, keys[:, kv_heads], values[:, kv_heads], *pools)
        asked = queries.chunk(count, 1)[rank]
        outputs = torch.empty(asked.shape, device=device)
        own.attend(step, asked, outputs, *pools, Scores(0.125), None)
        return outputs

    shares = torch.cat([outputs_of(rank, ranks) for rank in range(ranks)], 1)
    torch.testing.assert_close(shares, outputs_of(0, 1), atol=2e-3, rtol=0)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}])
def test_with_no_codec_it_generates_what_transformers_does(tmp_path, device, options):
    model = load(save_served_model("qwen3-biases-windows", tmp_path / "model"), device)
    inputs = left_padded([random_tokens(60, 1), random_tokens(9, 2)], device)
    options = options | {"max_new_tokens": 40, "do_sample": False, "pad_token_id": 0}
    cache = kvlens.Cache("none", model)
    expected = model.generate(**inputs, **options)
    for _ in range(2):
        assert torch.equal(model.generate(**inputs, **options, past_key_values=cache), expected)
        cache.reset()
    assert cache.nbytes == 0


@pytest.mark.parametrize("hub_model", [SMOL], indirect=True)
def test_smollm2_has_the_kl_of_evaluate_and_the_bytes_of_resolve(cli, hub_model, tmp_path, device):
    name, folder = hub_model
    plan = tmp_path / "plan.yaml"
    cli("calibrate", name, "--preset", "lens3_graded", "--tokens", 512, "-o", plan)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode((ROOT / "LICENSE").read_text())[:2040]], device=device)
    model = load(name, device)
    cache = kvlens.Cache(plan, model)
    exact = model(ids).logits[0].log_softmax(-1)
    served = model(ids[:, :-8], past_key_values=cache).logits[0].log_softmax(-1)
    kl = (exact[:-8].exp() * (exact[:-8] - served)).sum(-1).mean().item()
    generated = model.generate(ids, past_key_values=cache, max_new_tokens=9, do_sample=False)
    assert generated.shape[1] == 2049

    (ids_file := tmp_path / "ids.json").write_text(json.dumps(ids[0, :-8].tolist()))
    measured = cli.json(
        "evaluate", name, "--preset", plan, "--token-ids", ids_file, "--target", "plugin"
    )
    resolved = cli.json("resolve", name, "--preset", plan, "--context", 2048, "--target", "none")
    assert kl == pytest.approx(measured["results"][0]["kl_mean"], rel=0.1)
    assert cache.nbytes == pytest.approx(resolved["bytes_per_token"] * 2048, rel=0.1)


def test_a_copy_goes_on_from_the_same_prompt(tmp_path):
    model = load(save_tiny_model("gpt2", tmp_path / "model"))
    ids = torch.arange(1, 61)[None]
    cache = kvlens.Cache("int8_per_token_head", model)
    model(ids[:, :50], past_key_values=cache)
    twin = copy.deepcopy(cache)
    first = model(ids[:, 50:], past_key_values=cache).logits
    assert torch.equal(model(ids[:, 50:], past_key_values=twin).logits, first)
    torch.testing.assert_close(first, model(ids).logits[:, 50:], atol=0.1, rtol=0)


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "llava", "qwen3_vl", "qwen3_5"])
def test_the_text_of_a_multimodal_model(tmp_path, name):
    folder = save_multimodal_model(name, tmp_path / "model")
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, experts_implementation="eager"
    )
    inputs = left_padded([list(range(3, 70)), list(range(5, 50))], "cpu")
    options = {"max_new_tokens": 2, "pad_token_id": 0, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    expected = torch.stack(model.generate(**inputs, **options).logits)
    cache = kvlens.Cache("none", model)
    logits = torch.stack(model.generate(**inputs, **options, past_key_values=cache).logits)
    assert (logits - expected).norm() < 0.02 * expected.norm()


def test_the_model_is_left_as_it_was(tmp_path):
    model = load(save_served_model("llama", tmp_path / "model"), attn_implementation="eager")
    ids = torch.tensor([random_tokens(20, 0)])
    before = model(ids).logits
    cache = kvlens.Cache("q4_0", model)
    assert not torch.equal(model(ids, past_key_values=cache).logits, before)
    with pytest.raises(ValueError, match="holds 1 sequences, but got 2"):
        model(ids.repeat(2, 1), past_key_values=cache)
    assert torch.equal(model(ids).logits, before)
    assert routing.running.get() is None
    del cache
    gc.collect()
    assert not model.model._forward_pre_hooks


def test_what_cannot_be_served_is_refused_by_name(cli, tmp_path):
    folder = save_served_model("llama", tmp_path / "one")
    model, other = load(folder), load(save_served_model("qwen3", tmp_path / "other"))
    latent = load(
        save_served_model("deepseek-v3", tmp_path / "latent", num_key_value_heads=8, head_dim=8)
    )
    for plan, used_on, words in [
        (calibrated(cli, folder, MIXED), other, "made for one .llama.*this model is other .qwen3"),
        ("lens3_graded", model, "no calibration for the keys of layer 0"),
        ("kivi2", model, "layer 0: its codec quantizes several tokens at a time"),
        ("fp8", latent, "multi-head latent attention"),
        ("absent.yaml", model, "neither a built-in preset nor a file"),
    ]:
        with pytest.raises(kvlens.InputError, match=words):
            kvlens.Cache(plan, used_on)
    with pytest.raises(RuntimeError, match="only in the model that it was made for"):
        other(torch.tensor([[5]]), past_key_values=kvlens.Cache("none", model))
