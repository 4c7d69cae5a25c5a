"""Input past a stated limit is refused by name, within a cap on memory and on processor time."""

import json
import resource
import shutil
import struct
import subprocess

import pytest
from tiny_models import edit_config

MEMORY = 1536 << 20  # of which loading LibTorch takes about a third
SECONDS = 10


def capped(cli, *arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))

    command = [cli.path, *map(str, arguments), "--device", "cpu"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, check=False)
    assert result.returncode == 2, result.stderr[:500]
    return result.stderr


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape, size=0):
    return {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}


def study(text):
    header = {
        "__metadata__": {"kvlens_study": "1"},
        "study.json": {"dtype": "U8", "shape": [len(text)], "data_offsets": [0, len(text)]},
        "study.numbers": {"dtype": "F64", "shape": [0], "data_offsets": [0, 0]},
    }
    return safetensors(header, text)


CAPTURES = {
    "the limit is 100000000": lambda: struct.pack("<Q", 1 << 40) + b"{}",
    "too many values; the limit is 4194304": lambda: safetensors(
        b'{"a":[' + b"{}," * 30_000_000 + b"0]}"
    ),
    "nested more than 64": lambda: safetensors(b'{"a":' + b"[" * 90_000_000),
    "too many tensors; the limit is 262144": lambda: safetensors(
        {i: entry([0]) for i in range(262_145)}
    ),
    "too many dimensions; the limit is 8": lambda: safetensors(
        {"n" * 1_000_000: entry([1] * 1_000_000)}
    ),
    "overlaps": lambda: safetensors({i: entry([1024], 4096) for i in range(9)}, bytes(4096)),
    "N below 4096": lambda: safetensors({"layers.4096.key": entry([0])}),
    "each size must be": lambda: safetensors({"layers.0.key": entry([0, 1 << 40, 64])}),
    "model.name: missing": lambda: study(b"{}"),
    "too many values": lambda: study(b"[" + b"0," * 40_000_000 + b"0]"),
}


@pytest.mark.parametrize("message", CAPTURES)
def test_captures_and_studies(cli, tmp_path, message):
    (tmp_path / "a.safetensors").write_bytes(CAPTURES[message]())
    assert message in capped(cli, "resolve", tmp_path / "a.safetensors", "--preset", "fp8")


def laughs(leaf):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join([f"a0: &a0 {leaf}", *levels])


PRESETS = {
    "limit of 16 MiB": lambda: "#" * (17 << 20),
    "1048576 values": lambda: "ignore: [" + "1," * 7_000_000 + "1]",
    "with aliases expanded": lambda: laughs("x"),
    "values, 32 MiB": lambda: laughs("x" * 1_000_000),
    "32 levels of nesting": lambda: "ignore: &loop [*loop]",
    "not valid YAML": lambda: "ignore: " + "[" * 500_000,
    "out of place": lambda: "---\n,",
    "too many documents": lambda: "---\n" * 100_000,
    "too many layer selectors; the limit is 16384": lambda: "ignore: '" + "1," * 20_000 + "'",
    "too many patterns; the limit is 256": lambda: "ignore:\n" + "- re:.*a\n" * 300,
    "limit of 4096 bytes": lambda: "ignore: re:" + "a" * 1_000_000,
    "match limit": lambda: "ignore: 're:(.*)*(.*)*\\d{9}'",
    "is not a layer selector": lambda: "ignore: [0-99999999999999999999]",
}


@pytest.mark.parametrize("message", PRESETS)
def test_presets(cli, sample_capture, tmp_path, message):
    (tmp_path / "p.yaml").write_text("kvlens: 1\nkey: fp8\n" + PRESETS[message]())
    assert message in capped(cli, "resolve", sample_capture, "--preset", tmp_path / "p.yaml")


RECIPES = {
    "too many patterns; the limit is 256": ["re:.*self_attn"] * 300,
    "too many patterns; the limit is 1024": ["re:.*mlp"] * 2000,
    "too many findings; the limit is 4096": ["typo"] * 200_000,
}


@pytest.mark.parametrize("message", RECIPES)
def test_recipes(cli, sample_capture, tmp_path, message):
    recipe = {"kv_cache_scheme": {"type": "float"}, "ignore": RECIPES[message]}
    (tmp_path / "r.yaml").write_text(json.dumps(recipe))
    assert message in capped(cli, "resolve", sample_capture, "--preset", tmp_path / "r.yaml")


def test_a_wide_range_costs_nothing(cli, sample_capture):
    wide = ["--preset", "fp8", "--ignore", f"2-{2**63 - 1}"]
    layers = cli.json("resolve", sample_capture, *wide)["layers"]
    assert [layer["index"] for layer in layers if layer["quantized"]] == [0, 1]


@pytest.mark.parametrize("key", ["num_hidden_layers", "num_attention_heads", "head_dim"])
def test_configs(cli, model, key):
    edit_config(model, lambda config: config.update({key: 10**9}))
    assert key in capped(cli, "resolve", model, "--preset", "fp8")


def doubling(count):
    step = {"type": "Replace", "pattern": {"String": "e"}, "content": "eeeeeeeeeeeeeeee"}
    return {"normalizer": {"type": "Sequence", "normalizers": [step] * count}}


def splitting(pattern, count=1):
    step = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": pattern}}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step] * count}}


TOKENIZERS = {
    "times as long": doubling(16),
    "too many steps; the limit is 16": splitting("a", 100_000),
    "match limit": splitting(r"([\s\S]*)*\d{30}"),
    "too many tokens; the limit is 65536": {"added_tokens": [{"id": 1, "content": "a"}] * 70_000},
}


@pytest.mark.parametrize("message", TOKENIZERS)
def test_tokenizers(cli, model, tmp_path, message):
    file = model / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | TOKENIZERS[message]))
    assert message in capped(cli, "capture", model, "-o", tmp_path / "c.safetensors")


def test_tokens(cli, model, tmp_path):
    (tmp_path / "ids.json").write_text("[" + "1," * 2**24 + "1]")
    ids = ["--token-ids", tmp_path / "ids.json", "-o", tmp_path / "c.safetensors"]
    assert "too many values; the limit is 16777216" in capped(cli, "capture", model, *ids)


def test_shards_stay_in_the_folder_but_for_the_hubs_links(cli, model, tmp_path):
    def capture_with(shard):
        index = {"weight_map": {"any": str(shard)}}
        (model / "model.safetensors.index.json").write_text(json.dumps(index))
        return cli.attempt("capture", model, "--tokens", 4, "-o", tmp_path / "c.safetensors")

    (tmp_path / "blobs").mkdir()
    outside = shutil.move(model / "model.safetensors", tmp_path / "outside")
    shutil.copy(outside, tmp_path / "blobs" / "0f")
    (model / "link").symlink_to("../outside")
    (model / "door").symlink_to("..")
    (model / "cached").symlink_to("../blobs/0f")
    for shard in (outside, "../outside", "a/../../outside", "link", "door/outside"):
        assert "inside the model's folder" in capture_with(shard).stderr
    assert capture_with("cached").returncode == 0
