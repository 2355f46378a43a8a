"""What an OpenAI-compatible server said, from a whole reply or one chunk of a stream, in whatever shape it came."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from rlmf.core.records import Candidates, Token
from rlmf.support.usage import Usage

Finish = Literal["stop", "length", "filter"]

# Servers name their reasons freely, so each is known by a stem. Any other reason is an ordinary end.
_CUT = ("length", "max_", "limit", "context")
_FILTERED = ("filter", "safety", "block", "prohibit", "recitation", "guardrail", "sensitive", "moderat")
_BROKEN = ("error", "abort", "cancel", "timeout", "fail", "insufficient", "malformed")
# What OpenAI and vLLM write for a log-probability that is unknown, or is -inf.
NO_LOGPROB = -9999


@dataclass(frozen=True)
class ChatReply:
    """A chat completion or one chunk of a stream, in one shape for every server. What it left out is None."""

    text: str
    """Without the parts that hold thinking. Tags such as <think> stay, since they may span chunks."""
    finish: Finish | None
    tokens: list[Token]
    error: str | None
    prompt_tokens: int | None
    completion_tokens: int | None
    total_tokens: int | None
    is_ollamas: bool = False


def read_chat(value: Any) -> ChatReply:
    """What is missing or malformed reads as absent. Never raises."""
    choice = _first_choice(value)
    message = _fields(choice.get("delta")) or _fields(choice.get("message"))
    text = _text(message.get("content")) or _text(message.get("refusal")) or _text(choice.get("text"))
    return ChatReply(
        _savable(text),
        _finish(_reason(choice)),
        _tokens(choice.get("logprobs")),
        error_in(value),
        *_counts(value),
        is_ollamas=_fields(value).get("system_fingerprint") == "fp_ollama",
    )


def read_choices(value: Any) -> list[ChatReply]:
    """Each choice of a reply to `n`, without the usage, which is of them all."""
    return [read_chat({"choices": [choice]}) for choice in _items(_fields(value).get("choices"))]


def read_usage(value: Any) -> Usage:
    """Some servers count a model's thinking in the total alone, and bill it as output."""
    prompt, completion, total = (count or 0 for count in _counts(value))
    return Usage(0, prompt, max(completion, total - prompt))


def read_prompt_tokens(value: Any) -> list[Token]:
    """From vLLM's `prompt_logprobs`, in which each place lists the prompt's own token first."""
    places: list[list[tuple[Any, Any]]] = [
        [(each.get("decoded_token"), each.get("logprob")) for each in map(_fields, _fields(place).values())]
        for place in _items(_fields(value).get("prompt_logprobs"))
    ]
    return [_token(*listed[0], listed) for listed in places if listed and isinstance(listed[0][0], str)]


def error_in(value: Any) -> str | None:
    """The failure that the body of a 200 reports: of the request, or of its choice."""
    body = _fields(value[0] if isinstance(value, list) and value else value)
    choice = _first_choice(body)
    if error := body.get("error") or choice.get("error"):
        return json.dumps(error)
    if "error" in (body.get("object"), body.get("type")):
        return json.dumps(body)
    return f"It ended with '{_reason(choice)}'." if any(stem in _reason(choice) for stem in _BROKEN) else None


def _counts(value: Any) -> tuple[int | None, int | None, int | None]:
    def count(name: str) -> int | None:
        found = _fields(_fields(value).get("usage")).get(f"{name}_tokens")
        return found if isinstance(found, int) and 0 <= found < 2**32 else None

    return count("prompt"), count("completion"), count("total")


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


def _savable(text: str) -> str:
    """Half of a surrogate pair is valid in JSON, and could not be written to a file."""
    return text.encode(errors="replace").decode()


def _tokens(logprobs: Any) -> list[Token]:
    """From the chat route's list of places, or the completions route's parallel lists."""
    fields = _fields(logprobs)
    if listed := _items(fields.get("content")) or _items(logprobs):
        places = [place for place in map(_fields, listed) if isinstance(place.get("token"), str)]
        found = [
            (text, place.get("logprob"), place.get("top_logprobs"))
            for text, place in zip(_spellings(places), places, strict=True)
        ]
    else:
        logs, tops = (iter(_items(fields.get(name))) for name in ("token_logprobs", "top_logprobs"))
        found = [(text, next(logs, None), next(tops, None)) for text in _items(fields.get("tokens"))]
    return [_token(text, log, _pairs(top)) for text, log, top in found if isinstance(text, str)]


def _spellings(places: list[dict[str, Any]]) -> list[str]:
    """A token may hold part of a character, and then only its bytes spell it."""
    texts, begun = [], b""
    for place in places:
        text, waiting, begun = place["token"], begun, b""
        with suppress(TypeError, ValueError):
            whole = waiting + bytes(_items(place.get("bytes")))
            try:
                text = whole.decode() or text
            except UnicodeDecodeError as error:
                text, begun = ("", whole) if error.reason == "unexpected end of data" else ("\ufffd", b"")
        texts.append(text)
    return texts


def _pairs(top: Any) -> list[tuple[Any, Any]]:
    return [(each.get("token"), each.get("logprob")) for each in map(_fields, _items(top))] or [*_fields(top).items()]


def _token(text: str, log: Any, listed: list[tuple[Any, Any]]) -> Token:
    own = _logprob(log)
    candidates: Candidates = [
        (rival, value) for rival, each in listed if isinstance(rival, str) and (value := _logprob(each)) is not None
    ]
    return Token(_savable(text), None if own is None or own <= NO_LOGPROB else own, candidates)


def _logprob(log: Any) -> float | None:
    # A little above 0 is rounding. The lower bound also keeps out an integer that no float can hold.
    return min(0.0, float(log)) if isinstance(log, int | float) and -1e300 < log <= 1e-3 else None
