"""transformers generates with the cache config that we export."""

import functools
import json
from types import SimpleNamespace

import pytest
import torch
import transformers
from optimum.quanto.library.extensions.cpp import ext as quanto_extension
from safetensors.torch import load_file, save_file


@pytest.mark.parametrize("bits", [2, 4])
def test_generation_quantizes_as_the_plan_does(cli, probe, model, tmp_path, bits, monkeypatch):
    # quanto would otherwise spend most of a minute compiling the C++ twin of its own `unpack`.
    unpack = functools.partial(
        torch.ops.quanto.unpack.default._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd
    )
    monkeypatch.setattr(quanto_extension, "_lib", SimpleNamespace(unpack=unpack))
    preset, file = tmp_path / "p.yaml", tmp_path / "cache_config.json"
    preset.write_text(f"kvlens: 1\nkey: &c {{base: quanto{bits}, group: 16, batch: 64}}\nvalue: *c")
    cli("export", model, "--preset", preset, "--to", "transformers", "-o", file)

    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    prompt = torch.arange(3, 67)[None]
    with torch.no_grad():
        exact = loaded(prompt).past_key_values.layers[5].keys[0].contiguous()
    settings = json.loads(file.read_text())
    result = loaded.generate(
        prompt, min_new_tokens=5, max_new_tokens=5, return_dict_in_generate=True, **settings
    )
    assert result.sequences.shape == (1, 69)
    layer = result.past_key_values.layers[5]
    assert (layer.nbits, layer.residual_length, layer.keys.shape[-2]) == (bits, 64, 4)

    save_file({"layers.0.key": exact, "layers.0.value": exact.clone()}, tmp_path / "in")
    probe("encode", tmp_path / "in", preset, "cpu", tmp_path / "out")
    theirs = layer._dequantize(layer._quantized_keys)[0].float()
    assert torch.equal(load_file(tmp_path / "out")["key.decoded"], theirs)
