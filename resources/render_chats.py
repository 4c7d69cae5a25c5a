"""Applies a model's chat template to chats, and finds the assistant's turns in the text.

KV Lens has this script built in. It reads one JSON job, and prints a JSON list with a result for
each record, up to the first that has an error. core/model/corpus/chats.h describes the fields.
"""

import contextlib
import datetime
import functools
import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

try:
    import jinja2.ext
    import jinja2.sandbox
except ImportError:
    sys.exit(f"it needs Jinja2; run `{sys.executable} -m pip install jinja2`")

Message = dict[str, Any]
Render = Callable[[list[Message], bool], str]

# A template comes with a download, and the sandbox bounds neither its time nor its memory.
SECONDS_PER_CHAT = 10
MOST_MEMORY = 1 << 30
MARK = "\ue000"
ASKING_ROLES = {"system", "developer", "user", "tool", "function", "ipython"}
SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "observation": "tool",
}


class BadRecordError(Exception):
    pass


class GenerationTag(jinja2.ext.Extension):
    """Some templates put {% generation %} around a reply. It adds nothing to the text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def time_out(*_: object) -> NoReturn:
    refuse(f"it took over {SECONDS_PER_CHAT} s")


def to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def compiled(source: str) -> jinja2.Template:
    """With the settings and helpers that templates are written for."""
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        extensions=[GenerationTag, jinja2.ext.loopcontrols], lstrip_blocks=True, trim_blocks=True
    )
    sandbox.filters["tojson"] = to_json
    now = datetime.datetime.now().astimezone()
    return sandbox.from_string(source, {"raise_exception": refuse, "strftime_now": now.strftime})


def decoded(value: Any, place: str) -> Any:
    """APIs and dataset columns hold some JSON as a string."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise BadRecordError(f"{place} is not valid JSON: {error}") from error


def text_of(content: Any, place: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise BadRecordError(f"{place}: its content must be text, or a list of text parts")
    for part in content:
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            kind = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise BadRecordError(f"{place}: only text can be read, but it has a part of {kind}")
    return "\n".join(part["text"] for part in content)


def tool_call(call: Any, place: str) -> Message:
    """As servers give it to the template: with its arguments as an object."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        raise BadRecordError(f"{place}: a tool call has no function name")
    arguments = decoded(function.get("arguments") or {}, f"{place}: a tool call's arguments")
    outer = call if "function" in call else {"type": "function"}
    return {**outer, "function": {**function, "arguments": arguments}}


def message_of(given: Any, place: str) -> Message:
    if not isinstance(given, dict) or not isinstance(given.get("role", given.get("from")), str):
        raise BadRecordError(f'{place}: expected an object with a "role"')
    if "role" not in given:
        role, value = given["from"], given.get("value")
        given = {"role": role, "content": value}
        if role == "function_call":
            calls = decoded(value, place)
            calls = calls if isinstance(calls, list) else [calls]
            given = {"role": "assistant", "tool_calls": calls}
    if "content" not in given and not given.get("tool_calls"):
        raise BadRecordError(f'{place}: it has no "content"')
    # A table's export gives every message every column.
    message = {key: value for key, value in given.items() if value not in (None, [])}
    role = given["role"].strip().lower()
    message["role"] = SHAREGPT_ROLES.get(role, role)
    message["content"] = text_of(given.get("content"), place)
    if "tool_calls" in message:
        message["tool_calls"] = [tool_call(call, place) for call in message["tool_calls"]]
    return message


def turns_of(value: Any, role: str) -> list[Any]:
    if isinstance(value, list):
        return value
    return [{"role": role, "content": value}] if value else []


def messages_of(record: dict[str, Any]) -> list[Message]:
    keys = [key for key in ("messages", "conversations", "conversation") if record.get(key)]
    if keys:
        given = decoded(record[keys[0]], keys[0])
    else:
        parts = [record[key] for key in ("instruction", "input") if record.get(key)]
        answer = record.get("completion") or record.get("response") or record.get("output")
        given = turns_of(record.get("prompt") or "\n\n".join(map(str, parts)), "user")
        given = given + turns_of(answer, "assistant")
    if not isinstance(given, list) or not given:
        raise BadRecordError("expected a list of at least one message")
    messages = [message_of(one, f"message {index + 1}") for index, one in enumerate(given)]
    roles = {message["role"] for message in messages}
    if "assistant" not in roles and (unknown := sorted(roles - ASKING_ROLES)):
        raise BadRecordError(
            f'no message has the role "assistant", but one has "{unknown[0][:40]}"'
        )
    if isinstance(record.get("system"), str) and messages[0]["role"] != "system":
        return turns_of(record["system"], "system") + messages
    return messages


def shared_start(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071


def find_reply(text: str, start: int, reply: str, content: str) -> tuple[int, int]:
    """Templates may rewrite a past turn, so this is the longest part of it that the text has."""
    low, high = 0, len(reply)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if reply[-middle:] in text[start:] else (low, middle - 1)
    parts = [reply[: shared_start(reply, text[start:])], reply[len(reply) - low :], content]
    if content.strip() and content.strip() in parts[0]:
        parts = parts[:1]
    longest = max((part for part in parts if part in text[start:]), key=len).strip("\n")
    begin = text.index(longest, start)
    return begin, begin + len(longest.rstrip())


def around_reply(asked: list[Message], render: Render) -> tuple[str, str]:
    """What the template puts before any reply to these messages, and what after it."""
    before, mark, after = render(
        [*asked, {"role": "assistant", "content": MARK}], False
    ).rpartition(MARK)
    return (before, after.strip()) if mark else ("", "")


def find_replies(
    messages: list[Message], text: str, render: Render, most: int
) -> list[tuple[int, ...]]:
    """A reply is what its turn adds to the prompt that asks for it."""
    replies: list[tuple[int, ...]] = []
    end = 0
    for index, message in enumerate(messages):
        if message["role"] != "assistant" or index == 0 or end > most:
            continue
        prompt, answered = render(messages[:index], True), render(messages[: index + 1], False)
        # Some templates move the system prompt once there is a reply.
        before, after = around_reply(messages[:index], render)
        reply = answered[max(shared_start(prompt, answered), shared_start(before, answered)) :]
        if reply.strip() == after:  # the template has left out all that the turn says
            continue
        start = max(end, shared_start(prompt, text))
        begin, end = find_reply(text, start, reply, message["content"])
        replies.append(tuple(len(text[:at].encode()) for at in (begin, end)))
    return replies


def with_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def with_json_arguments(message: Message) -> Message:
    calls = [
        call
        | {"function": call["function"] | {"arguments": to_json(call["function"]["arguments"])}}
        for call in message.get("tool_calls", [])
    ]
    return message | {"tool_calls": calls} if calls else message


def renderer(
    template: jinja2.Template, variables: dict[str, Any], messages: list[Message]
) -> Render:
    """A template may want a content as a list of parts, or a call's arguments as text."""

    def render(form: Callable[[Message], Message], turns: list[Message], asks: bool) -> str:
        return template.render(
            variables | {"messages": [*map(form, turns)], "add_generation_prompt": asks}
        )

    marked = [
        one | {"content": one["content"] + MARK} if one["role"] == "user" else one
        for one in messages
    ]
    forms: list[Callable[[Message], Message]] = [dict, with_json_arguments, with_parts]
    for form in forms:
        with contextlib.suppress(TypeError, jinja2.UndefinedError):
            if MARK in render(form, marked, False) or marked == messages:
                return functools.partial(render, form)
    return functools.partial(render, dict)


def render_chat(
    record: Any, templates: dict[str, jinja2.Template], job: dict[str, Any]
) -> dict[str, Any]:
    record = {"messages": record} if isinstance(record, list) else record
    record = record["body"] if isinstance(record.get("body"), dict) else record
    messages = messages_of(record)
    tools = decoded(record.get("tools") or None, "tools") or None
    template = templates.get("tool_use" if tools and "tool_use" in templates else "default")
    if template is None:
        refuse(f"none of {sorted(templates)} is the default")
    variables = {**job["special_tokens"], **(record.get("chat_template_kwargs") or {})}
    variables |= {"tools": tools, "documents": record.get("documents") or None}

    render = renderer(template, variables, messages)

    turns = [index for index, one in enumerate(messages) if one["role"] == "assistant" and index]
    calls = [index for index in turns if "tool_calls" in messages[index]]
    last = turns[-1] if turns and turns[-1] == len(messages) - 1 else len(messages)
    asked = messages[: calls[0] if calls else last]
    text = render(messages, False)
    return {
        "text": text,
        "replies": find_replies(messages, text, render, job["most_bytes"]),
        "prompt": render(asked, True),
        "question": asked[-1]["content"],
        "tools": to_json(tools) if tools else "",
        "turn_end": around_reply(asked, render)[1],
    }


def main() -> None:
    if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] < MOST_MEMORY:
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    signal.signal(signal.SIGALRM, time_out)
    job = json.load(sys.stdin.buffer)
    signal.alarm(SECONDS_PER_CHAT)
    templates = {name: compiled(source) for name, source in job["templates"].items()}
    results = []
    try:
        for record in job["records"]:
            signal.alarm(SECONDS_PER_CHAT)
            results.append(render_chat(json.loads(record), templates, job))
    except BadRecordError as error:
        results.append({"error": str(error)})
    except Exception as error:  # noqa: BLE001
        reason = str(error)[:400] or type(error).__name__
        results.append({"error": f"the model's chat template fails on this chat: {reason}"})
    signal.alarm(0)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
