"""Requests, replies and errors in the shapes of OpenAI's chat API."""

import time
import uuid
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from rlmf.core.records import Message, Question
from rlmf.replies import Reply
from rlmf.scorer import Scorer

HANDED_OVER = "I am not sure enough to answer this. Please ask a person."


_THINKING = ("thinking", "redacted_thinking", "reasoning")


class _Sent(BaseModel):
    """Clients write null for a field that they leave unset."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, sent: Any) -> Any:
        return {key: value for key, value in sent.items() if value is not None} if isinstance(sent, dict) else sent


class ChatMessage(_Sent):
    """One turn of a request. Content in parts is joined, thinking is dropped, and an image is refused."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str = ""

    @field_validator("content", mode="before")
    @classmethod
    def _from_parts(cls, content: Any) -> Any:
        if not isinstance(content, list | dict):
            return content
        return "\n".join(filter(None, map(_text_of, content if isinstance(content, list) else [content])))


def _text_of(part: Any) -> str:
    match part:
        case {"type": kind} if kind in _THINKING:
            return ""
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case None | {"type": "text"}:
            return ""
    raise ValueError("only text is taken.")


class StreamOptions(_Sent):
    """`include_usage` asks for a last chunk with the counts of tokens."""

    include_usage: bool = False


class ChatRequest(_Sent):
    """The body of a request. `passages` and `hand_over` are our own fields.

    `model` and the sampling fields are ignored, since the confidences hold only under the run's own.
    """

    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    stop: list[str] = Field([], max_length=64)
    n: Literal[1] = 1
    tools: list[Any] = Field([], max_length=0)
    hand_over: bool = False
    passages: list[str] = []

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, stop: Any) -> Any:
        return [each for each in (stop if isinstance(stop, list) else [stop]) if each not in ("", None)]

    @model_validator(mode="after")
    def _ends_with_a_question(self) -> Self:
        if [turn["role"] for turn in self._turns()[-1:]] != ["user"]:
            raise ValueError("the last message with text, system messages aside, must be the user's.")
        return self

    @property
    def question(self) -> Question:
        """The last user turn, with its history. System messages come first, wherever they stood."""
        *earlier, last = self._turns()
        system = [{"role": "system", "content": each.content} for each in self._with_text("system", "developer")]
        return Question(question=last["content"], messages=[*system, *earlier], context=self.passages or None)

    def _turns(self) -> list[Message]:
        """Neighbours of one role are joined, because many chat templates take only turns that alternate."""
        runs = groupby(self._with_text("user", "assistant"), key=lambda each: each.role)
        return [{"role": role, "content": "\n\n".join(each.content for each in run)} for role, run in runs]

    def _with_text(self, *roles: str) -> list[ChatMessage]:
        return [each for each in self.messages if each.role in roles and each.content.strip()]


@dataclass(frozen=True)
class ChatCompletion:
    """The bodies that answer one request."""

    scorer: Scorer
    hand_over: bool
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def content(self, reply: Reply) -> str:
        """The hedged text, or the fixed sentence for an answer that is withheld."""
        return HANDED_OVER if self._holds_back(reply) else reply.hedged

    def whole(self, reply: Reply) -> dict[str, Any]:
        """The body for a request without `stream`, with the numbers under `rlmf`."""
        message = {"role": "assistant", "content": self.content(reply)}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return self._body("chat.completion", [choice]) | {"usage": _usage(reply), "rlmf": self._details(reply)}

    def chunk(self, reply: Reply, sent: str) -> dict[str, Any]:
        """What is new since `sent`."""
        delta = {"content": self.content(reply)[len(sent) :]} | ({} if sent else {"role": "assistant"})
        choice = {"index": 0, "delta": delta, "finish_reason": _finish_reason(reply)}
        return self._body("chat.completion.chunk", [choice]) | {"rlmf": self._details(reply)}

    def usage_chunk(self, reply: Reply) -> dict[str, Any]:
        """The chunk that ends a stream under `include_usage`. It has no choices."""
        return self._body("chat.completion.chunk", []) | {"usage": _usage(reply)}

    def _holds_back(self, reply: Reply) -> bool:
        return self.hand_over and bool(reply.below_threshold)

    def _details(self, reply: Reply) -> dict[str, Any]:
        details = confidences_of(reply, self.scorer) | {"handed_over": self._holds_back(reply)}
        return details | {"sentences": []} if self._holds_back(reply) else details

    def _body(self, kind: str, choices: list[Any]) -> dict[str, Any]:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.scorer.name, "choices": choices}


def confidences_of(reply: Reply, scorer: Scorer) -> dict[str, Any]:
    """What an answer carries beside its text, here and in `rlmf ask --json`."""
    return {
        "sentences": list(map(asdict, reply.sentences)),
        "confidence": reply.confidence,
        "weakest": reply.weakest,
        "p_correct": reply.p_correct,
        "grounded": reply.grounded,
        "readout": reply.readout,
        "threshold": scorer.threshold,
        "threshold_on": scorer.threshold_on,
        "below_threshold": reply.below_threshold,
    }


def error_body(message: str, status: int, code: str | None = None) -> dict[str, Any]:
    """An error as OpenAI writes one, with its `type` by the HTTP status."""
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _finish_reason(reply: Reply) -> str | None:
    return "content_filter" if reply.finish == "filter" else reply.finish


def _usage(reply: Reply) -> dict[str, int]:
    prompt, completion = reply.prompt_tokens, reply.completion_tokens
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
