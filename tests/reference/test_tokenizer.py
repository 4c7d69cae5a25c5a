import base64
import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

TEXTS = [
    "",
    "Hello, world! It's 3.14159 o'clock; they'RE here, aren't they?",
    "def f(x):\n\tif x >= 10_000:\r\n        return {'a': [1, 2]}  # done\n\n\n",
    "a  b   c    \n \n\t\t x \u00a0\u2003\u3000y\u180e \u0085z\u200b   ",
    " " * 3000 + "=" * 3000 + "\n" * 300,
    "今天天气很好。東京タワーへ行きました。한국어도 있습니다１２３",
    "👩‍👩‍👧‍👦 🏳️‍🌈👍🏽 ❤️🙂🙂",
    "naïve cafe\u0301 Ångström \u212b ½ ² Ⅷ ٣٤٥ ſ'ſ Привет مرحبا नमस्ते",
    "<|im_start|>user\nhi<|im_end|> <|endoftext|><|endoftext|>x<|im_",
    "\x00\x01\x04\x06\x1d\x7f \U0010ffff",
    "a <left> b <right>  c<left><right> café! <|begin|>",
]
PIECES = [*" \n\t\r'.,-=(){}019aAzZé中あ🙂\u0301\u00a0", "  ", "'s", "'LL", "the", "<|endoftext|>"]

# A pattern of the kind that Llama 3 and Qwen split with: contractions of either case, short
# numbers, and line ends apart from other spaces.
WORDS = (
    r"(?i:'[stmd]|'re|'ve|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


# Kimi's, whose classes are intersections.
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI_WORDS = "|".join(
    [
        r"[\p{Han}]+",
        rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)


def ids_of(probe, source, texts, tmp_path):
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    return [*map(json.loads, probe("tokenize", source, tmp_path / "texts.json").splitlines())]


def assert_same_ids(probe, file, tmp_path, sample_text, encode=None):
    generator = random.Random(0)
    texts = [*TEXTS, sample_text.read_text()]
    texts += ["".join(generator.choices(PIECES, k=40)) for _ in range(500)]
    reference = None if encode else Tokenizer.from_file(str(file))
    for text, ids in zip(texts, ids_of(probe, file, texts, tmp_path), strict=True):
        assert ids == (encode(text) if encode else reference.encode(text).ids), repr(text)


def test_real_tokenizers(probe, hub_model, tmp_path, sample_text):
    assert_same_ids(probe, hub_model[1] / "tokenizer.json", tmp_path, sample_text)


def trained(sample_text, pre_tokenizer, alphabet=True, texts=TEXTS, size=900, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        initial_alphabet=pre.ByteLevel.alphabet() if alphabet else [],
        special_tokens=["<|begin|>", "<|endoftext|>", "<unk>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator([sample_text.read_text(), *(texts if alphabet else [])], trainer)
    return tokenizer


def split_then_bytes():
    bytes_only = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(WORDS), "isolated"), bytes_only])


def like_llama3(sample_text):
    tokenizer = trained(sample_text, split_then_bytes(), ignore_merges=True)
    template = processors.TemplateProcessing(
        single="<|begin|> $A <|endoftext|>", special_tokens=[("<|begin|>", 0), ("<|endoftext|>", 1)]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def like_qwen(sample_text):
    tokenizer = trained(sample_text, split_then_bytes())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens(
        [AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True), AddedToken("café")]
    )
    return tokenizer


def unsplit(sample_text):
    """Its tokens cross every kind of boundary, so a cut in another place changes the ids."""
    bytes_only = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return trained(sample_text, bytes_only, texts=TEXTS[5:9] * 20, size=1500)


def split_by(tokenizer, split):
    tokenizer.pre_tokenizer = pre.Sequence([split, tokenizer.pre_tokenizer])
    return tokenizer


def like_minimax(sample_text):
    """Only the matches are kept. Here they leave out the digits."""
    pattern = Regex(WORDS.replace(r"|\p{N}{1,3}", ""))
    return split_by(unsplit(sample_text), pre.Split(pattern, "removed", invert=True))


def like_kimi(sample_text):
    return split_by(unsplit(sample_text), pre.Split(Regex(KIMI_WORDS), "isolated"))


def like_gpt_neox(sample_text):
    tokenizer = trained(sample_text, pre.ByteLevel(add_prefix_space=False))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([" " * count for count in range(24, 1, -1)])
    return tokenizer


def with_unknown_bytes(sample_text):
    steps = pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)])
    return trained(sample_text, steps, alphabet=False, unk_token="<unk>", fuse_unk=True)


def from_sentencepiece(sample_text, fallback=256, fuse=True):
    """Characters, and tokens for the first `fallback` bytes."""
    tokenizer = trained(sample_text, pre.Metaspace(), alphabet=False)
    model = json.loads(tokenizer.to_str())["model"]
    vocabulary, merges = model["vocab"], [tuple(merge) for merge in model["merges"]]
    for token in ["▁▁", "▁▁▁▁", *(f"<0x{byte:02X}>" for byte in range(fallback))]:
        vocabulary[token] = len(vocabulary)
    merges += [("▁", "▁"), ("▁▁", "▁▁")]
    tokenizer.model = models.BPE(
        vocabulary, merges, unk_token="<unk>", fuse_unk=fuse, byte_fallback=True
    )
    tokenizer.pre_tokenizer = None
    tokenizer.add_tokens(
        [
            AddedToken("<left>", normalized=True),
            AddedToken("<right>", rstrip=True, normalized=False),
        ]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|begin|> $A", special_tokens=[("<|begin|>", 0)]
    )
    return tokenizer


def like_llama2_and_phi3(sample_text):
    tokenizer = from_sentencepiece(sample_text)
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def like_mistral(sample_text):
    tokenizer = from_sentencepiece(sample_text)
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def like_gemma(sample_text):
    tokenizer = from_sentencepiece(sample_text)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    return tokenizer


def with_split_words_and_few_bytes(sample_text):
    tokenizer = from_sentencepiece(sample_text, fallback=200, fuse=False)
    steps = [pre.Split(".", "merged_with_previous"), pre.Metaspace()]
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    return tokenizer


@pytest.mark.parametrize(
    "build",
    [
        like_llama3,
        like_qwen,
        like_minimax,
        like_kimi,
        like_gpt_neox,
        with_unknown_bytes,
        like_llama2_and_phi3,
        like_mistral,
        like_gemma,
        with_split_words_and_few_bytes,
    ],
)
def test_trained_tokenizers(probe, build, tmp_path, sample_text):
    build(sample_text).save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(probe, tmp_path / "tokenizer.json", tmp_path, sample_text)


def test_other_kinds_are_refused_by_name(probe, tmp_path, sample_text):
    trained(sample_text, pre.Whitespace()).save(str(tmp_path / "tokenizer.json"))
    message = probe.refusal("tokenize", tmp_path / "tokenizer.json", tmp_path / "unread.json")
    assert 'pre_tokenizer.type: "Whitespace" is not supported' in message


def test_kimis_tiktoken_file(probe, tmp_path, sample_text):
    tiktoken = pytest.importorskip("tiktoken")
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    ids = unsplit(sample_text).get_vocab()
    tokens = [bytes(map(byte_of.get, token)) for token in sorted(ids, key=ids.get)[3:]]
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens)]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    special = {"<|endoftext|>": len(tokens), "<|im_end|>": len(tokens) + 2}
    config = {
        "added_tokens_decoder": {id: {"content": text} for text, id in special.items()},
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ranks = {token: rank for rank, token in enumerate(tokens)}
    kimi = tiktoken.Encoding(
        "kimi", pat_str=KIMI_WORDS, mergeable_ranks=ranks, special_tokens=special
    )
    assert_same_ids(
        probe,
        tmp_path,
        tmp_path,
        sample_text,
        lambda text: kimi.encode(text, allowed_special="all"),
    )

    (tmp_path / "tiktoken.model").write_text("".join(lines[:2]) + "<html>")
    assert "tiktoken.model:3: expected a token" in probe.refusal("tokenize", tmp_path, "unread")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "QWenTokenizer"}')
    assert "tokenizer is QWenTokenizer" in probe.refusal("tokenize", tmp_path, "unread")


@pytest.mark.parametrize("in_files", [True, False])
@pytest.mark.parametrize("template", ["{{ bos_token }}é", {"default": "a\n", "tool_use": "b"}])
def test_chat_templates_as_transformers_saves_them(
    probe, tmp_path, sample_text, template, in_files
):
    from transformers import PreTrainedTokenizerFast

    tokens = {"bos_token": "<|begin|>", "eos_token": "<|endoftext|>"}
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=like_llama3(sample_text), chat_template=template, **tokens
    )
    tokenizer.save_pretrained(tmp_path, save_jinja_files=in_files)
    sources = template if isinstance(template, dict) else {"default": template}
    assert json.loads(probe("chat", tmp_path)) == {"sources": sources, "special_tokens": tokens}


def test_chat_templates_as_older_versions_saved_them(probe, tmp_path):
    assert json.loads(probe("chat", tmp_path)) == {"sources": {}, "special_tokens": {}}
    files = {
        "tokenizer_config": {
            "bos_token": {"content": "<s>"},
            "add_bos_token": True,
            "pad_token": None,
        },
        "special_tokens_map": {"eos_token": "</s>"},
        "chat_template": {"chat_template": "a"},
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    assert json.loads(probe("chat", tmp_path)) == {
        "sources": {"default": "a"},
        "special_tokens": {"bos_token": "<s>", "eos_token": "</s>"},
    }
