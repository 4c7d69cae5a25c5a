"""Model-written chats, for tests and benchmarks."""

import json
import re
from pathlib import Path

ANTHOLOGY = Path(__file__).parents[2] / "resources/anthology.txt"
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The weather in a city, in °C",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            "required": ["city"],
        },
    },
}


def turn(role, content):
    return {"role": role, "content": content}


def passage_chats():
    """Each gives the start of a paragraph of the anthology, and is answered with the rest."""
    chats = []
    for paragraph in ANTHOLOGY.read_text().split("\n\n"):
        first, *rest = re.split(r"(?<=\.)\s+", paragraph.strip(), maxsplit=1)
        if rest and len(rest[0]) > 100:
            asked = turn("user", f"Go on from this sentence: {first}")
            chats.append({"messages": [asked, turn("assistant", rest[0])]})
    return chats


def tool_chat(city):
    call = {"name": "get_weather", "arguments": json.dumps({"city": city, "days": 2})}
    return {
        "tools": [WEATHER],
        "messages": [
            turn("system", "Use a tool where one helps."),
            turn("user", f"Will it rain in {city}?"),
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "call00001", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "call00001", "content": '{"rain": false}'},
            turn("assistant", f"No, {city} stays dry for two days."),
        ],
    }


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


# It uses what real templates do: tools, tojson, loop controls, an exception and a rewritten past.
TEMPLATE = """{{ bos_token }}{% if tools %}<tools>{{ tools | tojson }}</tools>
{% endif %}
{% for message in messages %}
    {% if message.role == 'narrator' %}{{ raise_exception('no such role') }}{% endif %}
    {% if not message.content and not message.tool_calls %}{% continue %}{% endif %}
<{{ message.role }}>{{ message.content.split('</think>')[-1] | trim }}
    {%- for call in message.tool_calls or [] %}
{{ call.function | tojson }}
    {%- endfor %}~
{% endfor %}
{% if add_generation_prompt %}<assistant>{% endif %}"""


def save_chat_template(folder, template=TEMPLATE):
    """For a byte tokenizer. A turn ends with a tilde, which also stops generation."""
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": template,
        "bos_token": "^",
        "eos_token": "~",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    stop = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]["~"]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stop}))
    model = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(model | {"eos_token_id": stop}))
    return folder


def short_chats(count):
    """With prompts and replies of many lengths."""
    words = ANTHOLOGY.read_text().split()
    return [
        {
            "messages": [
                turn("user", " ".join(words[40 * i : 40 * i + 2 + i % 5])),
                turn("assistant", " ".join(words[40 * i + 10 : 40 * i + 18 + i % 7])),
            ]
        }
        for i in range(count)
    ]
