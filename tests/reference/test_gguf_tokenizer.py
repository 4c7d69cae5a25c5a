"""A GGUF's tokenizer against tokenizers, and against llama-tokenize where that is on the PATH.

LLAMA_CPP_MODELS names the models/ folder of llama.cpp's source. tests/engines sets up both.
"""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from gguf_models import write_gguf
from test_tokenizer import PIECES, TEXTS, ids_of, like_gemma, like_llama2_and_phi3, trained
from tokenizers import Tokenizer
from tokenizers import pre_tokenizers as pre

VOCABULARIES = Path(os.environ.get("LLAMA_CPP_MODELS", "/nowhere"))
CASE_END = "\n__ggml_vocab_test__\n"
NAMES = ["aquila", "baichuan", "command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4"]
NAMES += ["gpt-2", "gpt-neox", "llama-bpe", "llama-spm", "mpt", "phi-3", "qwen2", "qwen35"]
NAMES += ["refact", "starcoder"]
# A name for each set of patterns and rules that b9222 has.
PRE_TOKENIZERS = ["default", "falcon", "gpt-2", "smollm", "llama-bpe", "dbrx", "glm4", "qwen2"]
PRE_TOKENIZERS += ["bailingmoe", "qwen35", "seed-coder", "gpt-4o", "llama4", "minimax-m2", "tekken"]
PRE_TOKENIZERS += ["kimi-k2", "deepseek-llm", "deepseek-coder", "deepseek-v3", "bloom", "viking"]
MORE_PIECES = [
    *'/`~^|$+<>_"?！。、…“”ǅǳßİſʰªΩωЖж한글ア々〆𠀀𝐀ᄀกั٣²\u2003\u3000\u2028\u0085\u200d\x0b\x1c▁',
    *["\r\n", "\n\n", "    ", "12345", "'Re", "'ve", "camelCase", "HTTPServer", "</s>", "<s>"],
]

needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-tokenize"), reason="llama-tokenize is not on the PATH"
)
needs_vocabularies = pytest.mark.skipif(
    not VOCABULARIES.is_dir(), reason="LLAMA_CPP_MODELS names no folder"
)


def save_vocabulary(path, tokenizer, kind, **settings):
    """A GGUF without tensors. A SentencePiece vocabulary has scores in place of merges."""
    model = json.loads(tokenizer.to_str())["model"]
    ids = tokenizer.get_vocab()
    tokens = sorted(ids, key=ids.get)
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}

    def edit(writer):
        writer.add_tokenizer_model(kind)
        writer.add_token_list(tokens)
        writer.add_token_types([3 if token in added else 1 for token in tokens])
        if kind == "llama":
            ranks = {a + b: rank for rank, (a, b) in reversed(list(enumerate(model["merges"])))}
            writer.add_token_scores([-float(ranks.get(token, 1e6)) for token in tokens])
        else:
            writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
        for name, value in settings.items():
            getattr(writer, "add_" + name)(value)

    write_gguf(path, "llama", {"block_count": 1}, edit=edit)
    return path


def awkward_texts(pieces, count):
    generator = random.Random(0)
    return ["".join(generator.choices(pieces, k=40)) for _ in range(count)]


def assert_as_llama_cpp(probe, file, tmp_path, texts):
    for text, ids in zip(texts, ids_of(probe, file, texts, tmp_path), strict=True):
        (tmp_path / "text").write_bytes(text.encode())
        command = ["llama-tokenize", "-m", file, "-f", tmp_path / "text", "--ids", "--no-escape"]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        assert ids == json.loads(printed.splitlines()[-1])


def one_long_text(sample_text, pieces):
    """llama-tokenize takes one text for each start."""
    texts = [text for text in TEXTS if "\x00" not in text]
    return " ".join([*texts, sample_text.read_text(), *awkward_texts(pieces, 500), "\x04a\x06b"])


def test_real_byte_level_tokenizers(probe, hub_model, tmp_path, sample_text):
    reference = Tokenizer.from_file(str(hub_model[1] / "tokenizer.json"))
    name = "smollm" if "Smol" in hub_model[0] else "gpt-2"
    file = save_vocabulary(tmp_path / "v.gguf", reference, "gpt2", tokenizer_pre=name)
    texts = [*TEXTS, sample_text.read_text(), *awkward_texts(PIECES, 300)]
    assert ids_of(probe, file, texts, tmp_path) == [reference.encode(text).ids for text in texts]


@pytest.mark.parametrize(
    ("kind", "build"), [("llama", like_llama2_and_phi3), ("gemma4", like_gemma)]
)
def test_tokenizers_of_characters(probe, tmp_path, sample_text, kind, build):
    reference = build(sample_text)
    file = save_vocabulary(tmp_path / "v.gguf", reference, kind, bos_token_id=0)
    # Gemma 4 cuts at line ends, and a GGUF cannot say that a token absorbs spaces.
    texts = [*TEXTS[:-1], sample_text.read_text(), *awkward_texts(PIECES, 300)]
    texts = [text.replace("\n", "\t") for text in texts]
    assert ids_of(probe, file, texts, tmp_path) == [reference.encode(text).ids for text in texts]


@pytest.fixture
def small(sample_text):
    return trained(sample_text, pre.ByteLevel(add_prefix_space=False))


@pytest.mark.parametrize(
    ("settings", "before", "after"),
    [
        ({"tokenizer_pre": "gpt-2"}, [], []),
        ({"tokenizer_pre": "llama-bpe"}, [0], []),
        ({"tokenizer_pre": "llama-bpe", "add_bos_token": False, "add_eos_token": True}, [], [1]),
    ],
)
def test_bos_and_eos(probe, small, tmp_path, settings, before, after):
    ends = {"bos_token_id": 0, "eos_token_id": 1}
    file = save_vocabulary(tmp_path / "v.gguf", small, "gpt2", **ends, **settings)
    assert ids_of(probe, file, ["a"], tmp_path) == [[*before, small.token_to_id("a"), *after]]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("gpt2", "the pre-tokenizer 'newer' is not supported"),
        ("t5", "the tokenizer 't5' is not supported"),
        ("none", "this GGUF has no tokenizer"),
    ],
)
def test_other_kinds_are_refused_by_name(probe, small, tmp_path, kind, message):
    file = save_vocabulary(tmp_path / "v.gguf", small, kind, tokenizer_pre="newer")
    assert message in probe.refusal("tokenize", file, tmp_path / "unread.json")


def test_chat_templates(probe, small, tmp_path):
    sources = {"default": "{{ bos_token }}é\n", "tool_use": "{{ tools }}"}
    named = [{"name": name, "template": source} for name, source in sources.items()]
    settings = {"chat_template": named, "bos_token_id": 0, "eos_token_id": 1, "unk_token_id": 2}
    file = save_vocabulary(tmp_path / "v.gguf", small, "gpt2", **settings)
    tokens = {"bos_token": "<|begin|>", "eos_token": "<|endoftext|>", "unk_token": "<unk>"}
    assert json.loads(probe("chat", file)) == {"sources": sources, "special_tokens": tokens}


@needs_llama_cpp
def test_real_tokenizers_as_llama_cpp(probe, hub_model, tmp_path, sample_text):
    reference = Tokenizer.from_file(str(hub_model[1] / "tokenizer.json"))
    name = "smollm" if "Smol" in hub_model[0] else "gpt-2"
    file = save_vocabulary(tmp_path / "v.gguf", reference, "gpt2", tokenizer_pre=name)
    assert_as_llama_cpp(probe, file, tmp_path, [one_long_text(sample_text, PIECES + MORE_PIECES)])


@needs_llama_cpp
@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_each_pre_tokenizer_as_llama_cpp(probe, tmp_path, sample_text, name):
    # Since b9222, llama.cpp has come to follow the models' own tokenizers for these characters.
    mended = {"tekken": "\u0301\u0e31", "deepseek-v3": "~"}.get(name, "")
    pieces = [piece for piece in PIECES + MORE_PIECES if piece not in mended]
    text = " ".join([sample_text.read_text(), *awkward_texts(pieces, 500)])
    # Its tokens cross every kind of boundary, so a cut in another place changes the ids.
    unsplit = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    vocabulary = trained(sample_text, unsplit, texts=awkward_texts(pieces, 2000), size=6000)
    settings = {"tokenizer_pre": name, "bos_token_id": 0}
    file = save_vocabulary(tmp_path / "v.gguf", vocabulary, "gpt2", **settings)
    assert_as_llama_cpp(probe, file, tmp_path, [text])


@needs_llama_cpp
@needs_vocabularies
@pytest.mark.parametrize("name", NAMES)
def test_llama_cpps_vocabularies(probe, tmp_path, sample_text, name):
    file = VOCABULARIES / f"ggml-vocab-{name}.gguf"
    markers = ["<|im_end|>", "<|end|>", "<|user|>", "<|eot_id|>", "<turn|>", "<eos>", "<table>"]
    text = one_long_text(sample_text, PIECES + MORE_PIECES + markers)
    assert_as_llama_cpp(probe, file, tmp_path, [text, "a"])


@needs_vocabularies
@pytest.mark.parametrize("name", sorted(set(NAMES) - {"aquila", "baichuan", "gpt-neox"}))
def test_llama_cpps_own_cases(probe, tmp_path, name):
    file = VOCABULARIES / f"ggml-vocab-{name}.gguf"
    texts = Path(f"{file}.inp").read_bytes().decode().removesuffix(CASE_END).split(CASE_END)
    lines = Path(f"{file}.out").read_text().splitlines()
    prefix, *found = ids_of(probe, file, ["", *texts], tmp_path)
    assert found == [[*prefix, *map(int, line.split())] for line in lines]
