"""Chats, records and folders as a model's input."""

import json
import re

import numpy as np
import pytest
import torch
import transformers
import yaml
from chat_corpus import (
    ANTHOLOGY,
    WEATHER,
    save_chat_template,
    short_chats,
    tool_chat,
    turn,
    write_lines,
)
from conftest import FP8_ALONE, SMOL
from exact_model import WholeCache, load_model
from safetensors.torch import load_file
from served_chats import EXACT_PREFILL, Fp8Cache, served
from transformers.convert_slow_tokenizer import bytes_to_unicode

TWO_TURNS = [
    turn("system", "Be brief."),
    turn("user", "杭州在哪里？"),
    turn("assistant", "<think>East.</think>In Zhejiang, near Shanghai."),
    turn("user", 'And "Köln"?\n'),
    turn("assistant", "On the Rhine."),
]


@pytest.fixture
def ids_of(cli, tmp_path):
    def run(model, file):
        cli("capture", model, "--text", file, "-o", tmp_path / "c.safetensors")
        return load_file(tmp_path / "c.safetensors")["token_ids"].tolist()

    return run


def templated(model, messages, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return tokenizer.apply_chat_template(messages, return_dict=False, **options)


def test_chats_equal_transformers_in_every_format(ids_of, chat_model, tmp_path):
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    parts = [turn(m["role"], [{"type": "text", "text": m["content"]}]) for m in TWO_TURNS]
    records = [
        {"messages": TWO_TURNS},
        TWO_TURNS,
        {"messages": parts, "model": "any"},
        {"messages": [turn(m["role"].title(), m["content"]) for m in TWO_TURNS]},
        {"custom_id": "1", "body": {"messages": TWO_TURNS}},
        {"conversations": [{"from": names[m["role"]], "value": m["content"]} for m in TWO_TURNS]},
        {"prompt": TWO_TURNS[:-1], "completion": TWO_TURNS[-1:]},
    ]
    expected = templated(chat_model, TWO_TURNS)
    for record in records:
        assert ids_of(chat_model, write_lines(tmp_path / "a.jsonl", [record])) == expected, record
    array = json.dumps(records[:1], indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "a.json").write_text(array, "utf-8-sig")
    assert ids_of(chat_model, tmp_path / "a.json") == expected


def test_tools_and_their_calls_equal_transformers(ids_of, chat_model, tmp_path):
    chat = tool_chat("Köln")
    found = ids_of(chat_model, write_lines(tmp_path / "a.jsonl", [chat]))
    # Servers give the template a call's arguments as an object, and no content as an empty one.
    caller = chat["messages"][2]
    function = caller["tool_calls"][0]["function"]
    caller["content"], function["arguments"] = "", json.loads(function["arguments"])
    assert found == templated(chat_model, chat["messages"], tools=[WEATHER])


@pytest.mark.parametrize("hub_model", [SMOL], indirect=True)
def test_a_real_models_chats_and_records(cli, ids_of, hub_model, tmp_path):
    chats = write_lines(tmp_path / "chats.jsonl", [{"messages": TWO_TURNS}])
    assert ids_of(SMOL, chats) == templated(SMOL, TWO_TURNS)
    texts = ["Le café ouvre à huit heures.\nIl ferme à midi.", "杭州是浙江的省会。"]
    file = write_lines(tmp_path / "texts.jsonl", [{"id": 1, "text": text} for text in texts])
    result = cli.json("evaluate", SMOL, "--text", file, *FP8_ALONE)["results"][0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    assert [(one["document"], one["scored_tokens"]) for one in result["kl_by_document"]] == [
        (f"texts.jsonl:{line + 1}", len(tokenizer.encode(text))) for line, text in enumerate(texts)
    ]


def replies_in(ids, model):
    """Each assistant's turn with the token that ends it, in the tests' template."""
    text = bytes(ids_to_bytes(model)[token] for token in ids)
    return [match.span(1) for match in re.finditer(rb"<assistant>([^~]*~)", text)]


def ids_to_bytes(model):
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    return {vocabulary[letter]: byte for byte, letter in bytes_to_unicode().items()}


@pytest.mark.parametrize("flags", [["--target", "none"], EXACT_PREFILL])
def test_the_assistants_turns_are_scored_as_the_engine_serves_them(
    cli, chat_model, tmp_path, flags, device
):
    chats = [{"messages": TWO_TURNS}, *short_chats(3)]
    file = write_lines(tmp_path / "a.jsonl", chats)
    arguments = ["--text", file, "--preset", "fp8", "--device", device, *flags]
    report = cli.json("evaluate", chat_model, *arguments)
    model, expected = load_model(chat_model), []
    for chat in chats:
        ids = templated(chat_model, chat["messages"])
        replies = replies_in(ids, chat_model)
        exact = served(model, ids, replies, WholeCache(model))
        lossy = served(model, ids, replies, Fp8Cache(model, flags == EXACT_PREFILL))
        kl = (exact.exp() * (exact - lossy)).sum(-1)
        expected.append(torch.cat([kl[begin - 1 : end - 1] for begin, end in replies]))

    result, everything = report["results"][0], torch.cat(expected)
    assert (report["documents"], report["scored_tokens"]) == (4, len(everything))
    actual = torch.tensor([kl for kl in result["kl_by_position"] if kl is not None])
    # A value on a rounding boundary may take either code, which moves the rest of its chat.
    assert ((actual - everything).abs() <= 0.02 * everything + 1e-7).float().mean() > 0.6
    assert [one["kl_mean"] for one in result["kl_by_document"]] == pytest.approx(
        [float(own.mean()) for own in expected], rel=0.1
    )
    assert [result["kl_median"], result["kl_p999"]] == pytest.approx(
        np.quantile(actual, [0.5, 0.999]), rel=1e-5
    )
    assert result["worst_passages"][0]["kl"] == result["kl_max"]
    assert sum(one["scored_tokens"] for one in result["kl_by_range"]) == len(everything)
    whole = cli.json("evaluate", chat_model, *arguments, "--score", "all")
    assert whole["scored_tokens"] == whole["tokens"]


@pytest.mark.parametrize(
    "template",
    [
        # It puts the system prompt into the last message, if that is the user's.
        "{% for m in messages[1:] %}{% if m.role == 'user' %}[{% if loop.last %}"
        "{{ messages[0].content }} {% endif %}{{ m.content }}]{% else %}{{ m.content }}~{% endif %}"
        "{% endfor %}",
        # It reads only lists of parts, as those of multimodal models do.
        "{% for m in messages %}<{{ m.role }}>{% for part in m.content %}{{ part.text }}"
        "{% endfor %}~{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}",
        # It opens a thought only in the prompt and in the last turn.
        "{% for m in messages %}<{{ m.role }}>{% if loop.last and m.role == 'assistant' %}"
        "<think></think>{% endif %}{{ m.content }}~{% endfor %}"
        "{% if add_generation_prompt %}<assistant><think>{% endif %}",
    ],
)
def test_only_replies_are_scored_whatever_a_template_rewrites(cli, model, tmp_path, template):
    save_chat_template(model, template)
    replies = ["In Zhejiang.", "On the Rhine."]
    messages = [*TWO_TURNS[:2], turn("assistant", replies[0]), *TWO_TURNS[3:]]
    file = write_lines(tmp_path / "a.jsonl", [{"messages": messages}])
    report = cli.json("evaluate", model, "--text", file, *FP8_ALONE)
    assert report["scored_tokens"] == sum(len(reply + "~") for reply in replies)


def test_documents_are_never_run_together(cli, model, tmp_path):
    texts = ["The first text, which is short.", "A second one, and it is somewhat longer."]

    def kl(*paths):
        flags = [part for path in paths for part in ("--text", path)]
        return cli.json("evaluate", model, *flags, *FP8_ALONE)["results"][0]["kl_by_position"]

    (tmp_path / "all/inner").mkdir(parents=True)
    files = [tmp_path / "all/a.txt", tmp_path / "all/inner/b.md"]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    (tmp_path / "all/README.md").write_text("About these files.")
    (tmp_path / "all/logo.png").write_bytes(b"\x89PNG\xff\xfe\0")
    alone = kl(files[0]) + kl(files[1])
    assert kl(*files) == kl(tmp_path / "all") == alone
    assert (
        kl(write_lines(tmp_path / "a.jsonl", [{"text": text} for text in [None, "", *texts]]))
        == alone
    )


def test_long_files_share_the_tokens(cli, model, tmp_path):
    text = ANTHOLOGY.read_text()
    (tmp_path / "a.txt").write_text(text[:9000])
    (tmp_path / "b.txt").write_text(text[9000:18000])
    files = ["--text", tmp_path / "a.txt", "--text", tmp_path / "b.txt"]
    result = cli.json("evaluate", model, *files, "--tokens", 400, *FP8_ALONE)["results"][0]
    assert [(one["document"], one["scored_tokens"]) for one in result["kl_by_document"]] == [
        ("a.txt", 200),
        ("b.txt", 200),
    ]


def test_a_completion_is_scored_after_its_prompt(cli, model, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [{"prompt": "Two and two is", "completion": " four."}])
    report = cli.json("evaluate", model, "--text", file, *FP8_ALONE)
    assert (report["tokens"], report["scored_tokens"]) == (20, 6)


@pytest.mark.parametrize(
    ("content", "documents"),
    [
        ("[[1, 2, 3, 4]]", [4]),
        ('{"input_ids": [1, 2, 3, 4]}', [4]),
        ("[[1, 2, 3], [4, 5]]", [3, 2]),
        ('{"input_ids": [1, 2, 3]}\n{"input_ids": [4, 5]}\n', [3, 2]),
        ('{"input_ids": [[0, 2, 3], [4, 5, 6]], "attention_mask": [[0, 1, 1], [1, 1, 1]]}', [2, 3]),
    ],
)
def test_token_ids_as_tokenizers_save_them(cli, model, tmp_path, content, documents):
    (tmp_path / "ids.json").write_text(content)
    report = cli.json("evaluate", model, "--token-ids", tmp_path / "ids.json", *FP8_ALONE)
    assert [one["scored_tokens"] for one in report["results"][0]["kl_by_document"]] == documents


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [{"role": "user"', "a.jsonl:2"),
        ('{"question": "a", "answer": "b"}', "a.jsonl:2: expected a record"),
        ('{"messages": [{"role": "user"}]}', 'a.jsonl:2: message 1: it has no "content"'),
        ('{"messages": [{"role": "asistant", "content": "a"}]}', 'a.jsonl:2: .*has "asistant"'),
        (json.dumps([turn("narrator", "a"), turn("assistant", "b")]), "a.jsonl:2: .*no such role"),
        (
            '{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}',
            "a.jsonl:2: message 1: only text",
        ),
    ],
)
def test_a_bad_record_is_named_by_its_line(cli, chat_model, tmp_path, line, message):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(short_chats(1)[0])}\n{line}\n")
    said = cli.refusal("evaluate", chat_model, "--text", tmp_path / "a.jsonl", *FP8_ALONE)
    assert re.search(message, said), said


def test_chats_need_a_template_and_a_reply(cli, model, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [{"text": "a"}, {"messages": [turn("user", "b")]}])
    said = cli.refusal("evaluate", model, "--text", file, *FP8_ALONE)
    assert "a.jsonl:2: this is a chat, but model has no chat template" in said
    save_chat_template(model)
    write_lines(file, [{"messages": [turn("user", "b")]}])
    assert "--score all" in cli.refusal("evaluate", model, "--text", file, *FP8_ALONE)


def test_a_template_cannot_leave_its_sandbox(cli, model, tmp_path):
    mark = tmp_path / "mark"
    save_chat_template(model, "{{ cycler.__init__.__globals__.os.mkdir('" + str(mark) + "') }}")
    file = write_lines(tmp_path / "a.jsonl", short_chats(1))
    assert "a.jsonl:1" in cli.refusal("evaluate", model, "--text", file, *FP8_ALONE)
    assert not mark.exists()


def test_reading_stops_at_the_tokens_needed(cli, chat_model, tmp_path):
    """What follows them is never parsed, so it may be anything."""
    file = write_lines(tmp_path / "a.jsonl", short_chats(100) * 400)
    with file.open("ab") as opened:
        opened.write(b"\xff not even text")
    assert cli.json("evaluate", chat_model, "--text", file, "--tokens", 512, *FP8_ALONE)[
        "tokens"
    ] in range(400, 513)


def test_fits_use_other_documents_of_the_users_corpus(cli, chat_model, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", short_chats(40))
    flags = ["--text", file, "--tokens", 1000, "--preset", "int8_tensor"]
    result = cli.json("evaluate", chat_model, *flags)["results"][0]
    assert re.fullmatch(
        r"Calibrated on a.jsonl \(2048 tokens in \d+ documents\).", *result["calibration"]
    )
    assert result["left_out"] == []
    tuned = tmp_path / "plan.yaml"
    report = cli.json("tune", chat_model, "--text", file, "--bits", 5, "--trials", 20, "-o", tuned)
    assert not any("anthology" in warning for warning in report["warnings"])
    assert "a.jsonl" in yaml.safe_load(tuned.read_text())["description"]


@pytest.mark.parametrize("hub_model", [SMOL], indirect=True)
def test_channel_scales_cover_the_positions_that_are_served(cli, hub_model, tmp_path, sample_text):
    """The sample has 589 tokens. Scales that cover only those clip the slow channels later on."""
    flags = ["--preset", "fastdeploy_int8", "--text", sample_text]
    cli("calibrate", SMOL, *flags, "--context", 589, "-o", tmp_path / "short.yaml")
    cli("calibrate", SMOL, *flags, "-o", tmp_path / "whole.yaml")
    presets = [tmp_path / "short.yaml", tmp_path / "whole.yaml", "fastdeploy_int8"]
    report = cli.json("evaluate", SMOL, *(part for one in presets for part in ("--preset", one)))
    short, whole, automatic = (result["kl_mean"] for result in report["results"])
    assert short > 0.05
    assert max(whole, automatic) < 0.005


@pytest.mark.parametrize("hub_model", [SMOL], indirect=True)
def test_a_basis_covers_the_positions_that_are_served(cli, hub_model, tmp_path, sample_text):
    flags = ["--preset", "wush3", "--text", sample_text]
    cli("calibrate", SMOL, *flags, "--context", 589, "-o", tmp_path / "short.yaml")
    cli("calibrate", SMOL, *flags, "--context", 2048, "-o", tmp_path / "long.yaml")
    presets = ["--preset", tmp_path / "short.yaml", "--preset", tmp_path / "long.yaml"]
    short, long = (one["kl_mean"] for one in cli.json("evaluate", SMOL, *presets)["results"])
    assert long < 0.85 * short
