"""Requests, replies and errors in the shapes of OpenAI's chat API."""

import time
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from rlmf.core.records import Question
from rlmf.serving.assistant import Reply

HANDED_OVER = "I am not sure enough to answer this. Please ask a person."


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str

    @field_validator("content", mode="before")
    @classmethod
    def _from_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("only text is taken.")
        return "\n".join(part["text"] for part in content)


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Sampling settings are ignored, since the confidences hold only under the model's own."""

    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    n: Literal[1] | None = 1
    tools: list[Any] | None = Field(None, max_length=0)
    hand_over: bool = False

    @model_validator(mode="after")
    def _ends_with_a_question(self) -> Self:
        if self.messages[-1].role != "user" or not self.messages[-1].content.strip():
            raise ValueError("the last message must be the user's, and hold text.")
        return self

    @property
    def question(self) -> Question:
        *earlier, last = self.messages
        turns = [{"role": each.role.replace("developer", "system"), "content": each.content} for each in earlier]
        return Question(question=last.content, messages=turns)


@dataclass(frozen=True)
class Completion:
    """The bodies that answer one request."""

    model: str
    hand_over: bool
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def content(self, reply: Reply) -> str:
        return HANDED_OVER if self._holds_back(reply) else reply.text

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": self.content(reply)}
        choice = {"index": 0, "message": message, "finish_reason": reply.draft.finish}
        return self._body("chat.completion", [choice]) | {"usage": _usage(reply), "rlmf": self._details(reply)}

    def chunk(self, reply: Reply, sent: str) -> dict[str, Any]:
        """What is new since `sent`."""
        delta = {"content": self.content(reply)[len(sent) :]} | ({} if sent else {"role": "assistant"})
        choice = {"index": 0, "delta": delta, "finish_reason": reply.draft.finish}
        return self._body("chat.completion.chunk", [choice]) | {"rlmf": self._details(reply)}

    def usage_chunk(self, reply: Reply) -> dict[str, Any]:
        return self._body("chat.completion.chunk", []) | {"usage": _usage(reply)}

    def _holds_back(self, reply: Reply) -> bool:
        return self.hand_over and bool(reply.below_threshold)

    def _details(self, reply: Reply) -> dict[str, Any]:
        details = reply.details() | {"handed_over": self._holds_back(reply)}
        return details | {"sentences": []} if self._holds_back(reply) else details

    def _body(self, kind: str, choices: list[Any]) -> dict[str, Any]:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices}


def error_body(message: str, status: int, code: str | None = None) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _usage(reply: Reply) -> dict[str, int]:
    prompt, completion = reply.draft.prompt_tokens, reply.draft.completion_tokens
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
