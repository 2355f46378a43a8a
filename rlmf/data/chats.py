"""A logged conversation, in any maker's layout, to a question and the turns before it.

The layouts are those of OpenAI, Anthropic, Gemini, Bedrock, ShareGPT and LangChain, and pairs of `human` and
`assistant`. A chat is known by its shape, so its column may have any name.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rlmf.core.records import Message
from rlmf.data.cells import as_list, as_text, decoded

_ROLES = {
    name: role
    for role, names in {
        "user": "user human customer client prompter",
        "assistant": "assistant gpt chatgpt model bot chatbot ai agent",
        "system": "system developer",
        "tool": "tool observation ipython tool_result tool_response function_response function_call_output",
        "call": "function_call tool_call reasoning",
    }.items()
    for name in names.split()
}
_KEYS_OF_A_TURN = ({"role", "content"}, {"from", "value"}, {"role", "parts"})
_ROLE_KEYS = ("role", "from", "speaker", "sender", "author", "type")
_CONTENT_KEYS = ("content", "value", "parts", "text", "message", "utterance", "output", "data")
# An exchange in one object may also be named for what each side gave.
_SIDES = _ROLES | dict.fromkeys(("input", "prompt", "question", "query"), "user")
_SIDES |= dict.fromkeys(("output", "response", "answer"), "assistant")


def is_surely_a_chat(value: Any) -> bool:
    """As opposed to a list of rows, which may well have columns called `user` and `model`."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(first.keys() >= keys for keys in _KEYS_OF_A_TURN)


def is_a_chat(value: Any) -> bool:
    """For the value of a cell."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and (
        is_surely_a_chat(value)
        or (any(key in first for key in _CONTENT_KEYS) and _role(first) in _ROLES)
        or {_ROLES.get(key.casefold()) for key in first} >= {"user", "assistant"}
    )


def has_a_user(messages: Any) -> bool:
    """As opposed to a list of replies, or of something else."""
    try:
        return any(turn["role"] == "user" for turn in _turns(messages))
    except ValueError:
        return False


def chat(asked: Any, history: Any, system: Any, is_history: bool) -> tuple[str, list[Message], list[str]]:
    """The question, the turns before it, and what tools returned after it. The logged reply is no gold answer."""
    prompt = _content(system)
    turns = [*([{"role": "system", "content": prompt}] if prompt else []), *_turns(decoded(history) or [])]
    if isinstance(asked, list):
        turns, asked = [*turns, *_turns(asked)], None
    question = as_text(asked)
    last = max((place for place, turn in enumerate(turns) if turn["role"] == "user"), default=None)
    if last is None or question not in turns[last]["content"]:
        return question, turns, []
    if question and is_history and turns[-1]["role"] == "assistant":
        return question, turns, []
    before, later = turns[:last], turns[last:]
    # What a log's last turn holds besides the question is most often the passages.
    around = later[0]["content"].replace(question, "").strip() if question else ""
    retrieved = as_list([around, *(turn["content"] for turn in later if turn["role"] in ("tool", "function"))])
    return question or later[0]["content"], [*before, *(turn for turn in later if turn["role"] == "system")], retrieved


def logged_reply(asked: Any, history: Any, is_history: bool) -> str | None:
    """What the assistant said last, if the chat ends with its reply to the question."""
    turns = [*_turns(decoded(history) or []), *(_turns(asked) if isinstance(asked, list) else [])]
    turns = [turn for turn in turns if turn["role"] != "system"]
    question = "" if isinstance(asked, list) else as_text(asked)
    last = next((turn["content"] for turn in reversed(turns) if turn["role"] == "user"), None)
    if last is None or question not in last or (question and is_history) or turns[-1]["role"] != "assistant":
        return None
    return turns[-1]["content"]


def _turns(messages: Any) -> list[Message]:
    if not isinstance(messages, list) or not all(isinstance(message, dict | list) for message in messages):
        raise ValueError(f"the messages {messages!r:.60} are not a list of objects with a role and a content")
    said = (each for message in messages for each in _said(message))
    return [{"role": role, "content": content} for role, content in said if content and role != "call"]


def _said(message: dict[str, Any] | list[Any]) -> Iterator[tuple[str, str]]:
    """Who said what, in one turn or in one exchange."""
    if isinstance(message, list):
        if len(message) != 2:
            raise ValueError(f"the message {message!r:.60} is no pair of a question and a reply")
        first, second = map(_content, message)
        yield from [(_ROLES[first], second)] if first in _ROLES else [("user", first), ("assistant", second)]
    elif role := _role(message):
        content = next((message[key] for key in _CONTENT_KEYS if message.get(key) is not None), None)
        # Anthropic, Bedrock and Gemini send a tool's result as a part of the user's turn.
        yield from (("tool", _tool_result(part)) for part in (content if isinstance(content, list) else []))
        role = _ROLES.get(role, role)
        yield role, _result(content) if role in ("tool", "function") else _content(content)
    elif "user" in (sides := {_SIDES.get(key.casefold()): value for key, value in message.items()}):
        yield from ((side, _content(sides.get(side))) for side in ("system", "user", "assistant"))
    elif "assistant" in sides:
        yield "assistant", _content(sides["assistant"])
    else:
        raise ValueError(f"the message {message!r:.60} has no role")


def _role(message: Mapping[str, Any]) -> str:
    named = [
        (key, name.strip().casefold().replace("-", "_"))
        for key in _ROLE_KEYS
        if isinstance(name := message.get(key), str)
    ]
    role = next((name for key, name in named if name in _ROLES or key in ("role", "from")), "")
    return role or ("user" if "parts" in message else "")


def _tool_result(part: Any) -> str:
    if not isinstance(part, dict):
        return ""
    if response := part.get("functionResponse") or part.get("function_response"):
        return _result(response.get("response") if isinstance(response, dict) else response)
    return _content(part if part.get("type") == "tool_result" else part.get("toolResult"))


def _result(content: Any) -> str:
    """A tool may return any object, which a model is shown as JSON."""
    if (text := _content(content)) or not (content and isinstance(content, list | dict)):
        return text
    return json.dumps(content, ensure_ascii=False, default=str)


def _content(content: Any) -> str:
    if isinstance(content, dict) and (parts := content.get("parts") or content.get("content")):
        content = parts
    parts = content if isinstance(content, list) else [content]
    return "\n".join(as_list([part.get("text") if isinstance(part, dict) else part for part in parts]))
