"""What an OpenAI-compatible server said, from a whole reply or one chunk of a stream, in whatever shape it came."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Finish = Literal["stop", "length", "filter"]

# Servers name their reasons freely, so each is known by a stem. Any other reason is an ordinary end.
_CUT = ("length", "max_", "limit", "context")
_FILTERED = ("filter", "safety", "block", "prohibit", "recitation", "guardrail", "sensitive", "moderat")
_BROKEN = ("error", "abort", "cancel", "timeout", "fail", "insufficient", "malformed")


class Token(NamedTuple):
    text: str
    candidates: list[tuple[str, float]]
    """The likeliest tokens at this place, with their log-probabilities."""


@dataclass(frozen=True)
class ChatReply:
    text: str
    """Without the parts that hold thinking. Tags such as <think> stay, since they may span chunks."""
    finish: Finish | None
    tokens: list[Token]
    error: str | None
    prompt_tokens: int | None
    completion_tokens: int | None
    total_tokens: int | None


def read_chat(value: Any) -> ChatReply:
    """What is missing or malformed reads as absent. Never raises."""
    choice = _first_choice(value)
    message = _fields(choice.get("delta")) or _fields(choice.get("message"))
    text = _text(message.get("content")) or _text(message.get("refusal")) or _text(choice.get("text"))
    usage = _fields(_fields(value).get("usage"))
    counts = (usage.get(f"{name}_tokens") for name in ("prompt", "completion", "total"))
    return ChatReply(
        # Half of a surrogate pair is valid in JSON, and could not be saved.
        text.encode(errors="replace").decode(),
        _finish(_reason(choice)),
        _tokens(choice.get("logprobs")),
        error_in(value),
        *(count if isinstance(count, int) and 0 <= count < 2**32 else None for count in counts),
    )


def error_in(value: Any) -> str | None:
    """The failure that the body of a 200 reports: of the request, or of its choice."""
    body = _fields(value[0] if isinstance(value, list) and value else value)
    choice = _first_choice(body)
    if error := body.get("error") or choice.get("error"):
        return json.dumps(error)
    if "error" in (body.get("object"), body.get("type")):
        return json.dumps(body)
    return f"It ended with '{_reason(choice)}'." if any(stem in _reason(choice) for stem in _BROKEN) else None


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _first_choice(value: Any) -> dict[str, Any]:
    return _fields(next(iter(_items(_fields(value).get("choices"))), None))


def _reason(choice: dict[str, Any]) -> str:
    reason = choice.get("finish_reason")
    return reason.lower() if isinstance(reason, str) else ""


def _finish(reason: str) -> Finish | None:
    if any(stem in reason for stem in _FILTERED):
        return "filter"
    if any(stem in reason for stem in _CUT):
        return "length"
    return "stop" if reason else None


def _text(content: Any) -> str:
    """Only a part that says it is the answer, or names no type, is taken for it."""
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict):
        is_answer = content.get("type") in (None, "text", "output_text", "refusal") and not content.get("thought")
        return _text(content.get("text") or content.get("refusal")) if is_answer else ""
    return content if isinstance(content, str) else ""


def _tokens(logprobs: Any) -> list[Token]:
    """From the chat route's list of places, or the completions route's parallel lists."""
    fields = _fields(logprobs)
    if places := _items(fields.get("content")) or _items(logprobs):
        found = [(place.get("token"), place.get("top_logprobs")) for place in map(_fields, places)]
    else:
        tops = iter(_items(fields.get("top_logprobs")))
        found = [(token, next(tops, None)) for token in _items(fields.get("tokens"))]
    return [Token(token, _candidates(top)) for token, top in found if isinstance(token, str)]


def _candidates(top: Any) -> list[tuple[str, float]]:
    listed = [(each.get("token"), each.get("logprob")) for each in map(_fields, _items(top))] or _fields(top).items()
    return [
        (token, min(0.0, float(log)))
        for token, log in listed
        # A little above 0 is rounding. The lower bound also keeps out an integer that no float can hold.
        if isinstance(token, str) and isinstance(log, int | float) and -1e300 < log <= 1e-3
    ]
