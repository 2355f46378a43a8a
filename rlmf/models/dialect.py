"""Which fields and roles a hosted model takes, found by trial, since servers refuse different ones."""

from contextlib import suppress
from dataclasses import dataclass, replace

from rlmf.core.prompt import without_system_role
from rlmf.core.records import Message
from rlmf.core.tags import without_thinking
from rlmf.models.profile import Sampling
from rlmf.support.errors import RLMFError
from rlmf.transport.chat import BAD_REQUEST, HELLO, LIMITS, PATH, TRIES, Body, UnansweredError, ask
from rlmf.transport.chat_reply import ChatReply, read_chat
from rlmf.transport.client import Client
from rlmf.transport.faults import ForbiddenError, PersistentError, RefusedError, TooLongError

# In the order that they are kept, where a server takes only some together.
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "seed")
_WAYS_NOT_TO_THINK = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
# Where thinking cannot be switched off, it counts against the limit.
_THINKING_TOKENS = 4096
_TRIAL = [{"role": "system", "content": "Be brief."}, HELLO]
_TRIAL_SAMPLING = Sampling(temperature=0.7, max_tokens=16)


@dataclass(frozen=True)
class Dialect:
    model: str
    limit: str = LIMITS[0]
    """The name of the field that limits a reply's length."""
    fields: tuple[str, ...] = ()
    has_system_role: bool = False
    thinks: bool = False
    takes_top_p_alone: bool = False
    """In place of the temperature, though not beside it."""

    def fields_for(self, sampling: Sampling) -> tuple[str, ...]:
        if self.takes_top_p_alone and sampling.temperature == 1 and sampling.top_p < 1 and not sampling.is_greedy:
            return tuple("top_p" if field == "temperature" else field for field in self.fields)
        return self.fields

    def body(self, messages: list[Message], sampling: Sampling, seed: int) -> Body:
        values = sampling.model_dump() | _WAYS_NOT_TO_THINK
        values |= {"temperature": 0 if sampling.is_greedy else sampling.temperature, "seed": seed}
        return {
            "model": self.model,
            "messages": messages if self.has_system_role else without_system_role(messages),
            self.limit: sampling.max_tokens + _THINKING_TOKENS * self.thinks,
            **{field: values[field] for field in self.fields_for(sampling)},
        }

    def trial(self, sampling: Sampling = _TRIAL_SAMPLING) -> Body:
        """A harmless request, and a short one whatever the sampling's own limit."""
        return self.body(_TRIAL, sampling.model_copy(update={"max_tokens": _TRIAL_SAMPLING.max_tokens}), seed=0)

    def with_field(self, field: str) -> "Dialect":
        return replace(self, fields=tuple(dict.fromkeys([*self.fields, field])))


def find_dialect(client: Client, model: str) -> Dialect:
    """One request where the server takes everything. Otherwise each part is added, in turn, to the barest request."""
    full = Dialect(model, fields=(*_SAMPLING_FIELDS, "chat_template_kwargs"), has_system_role=True)
    with suppress(PersistentError, RefusedError, ForbiddenError):
        if _speaks(read_chat(client.post(PATH, full.trial(), is_first_contact=True, tries=TRIES))):
            return full
    bare, reply = _barest(client, model)
    trials = _Trials(client, bare, reply)
    dialect = trials.first_taken([bare.with_field(field) for field in _WAYS_NOT_TO_THINK]) or bare
    # Only a model that will not stop thinking needs the room for it.
    ways = [dialect, dialect.with_field("reasoning_effort")]
    ways = [replace(each, thinks=thinks) for thinks in (False, True) for each in ways]
    if not (speaking := next((each for each in ways if _speaks(trials.reply(each))), None)):
        raise RLMFError(f"{model} replies with no text: {reply.text!r:.300}\nCheck the server, or use another.")
    dialect = trials.first_taken([replace(speaking, has_system_role=True)]) or speaking
    for field in _SAMPLING_FIELDS:
        dialect = trials.first_taken([dialect.with_field(field)]) or dialect
    if "temperature" in dialect.fields and "top_p" not in dialect.fields:
        return replace(dialect, takes_top_p_alone=trials.reply(speaking.with_field("top_p")) is not None)
    return dialect


def answer_in(reply: ChatReply) -> str:
    return without_thinking(reply.text).strip()


class _Trials:
    def __init__(self, client: Client, bare: Dialect, reply: ChatReply) -> None:
        self._client, self._bare = client, bare
        self._replies: dict[Dialect, ChatReply | None] = {bare: reply}

    def reply(self, dialect: Dialect) -> ChatReply | None:
        """None if the server refuses it, which some do with a 500, or an error inside a 200."""
        if dialect not in self._replies:
            try:
                self._replies[dialect] = ask(self._client, dialect.trial(), self._bare.trial(), is_usable=None)
            except (UnansweredError, TooLongError):
                self._replies[dialect] = None
        return self._replies[dialect]

    def first_taken(self, dialects: list[Dialect]) -> Dialect | None:
        return next((dialect for dialect in dialects if self.reply(dialect)), None)


def _barest(client: Client, model: str) -> tuple[Dialect, ChatReply]:
    refusals = []
    # Some servers refuse a limit that their model's thinking would use up.
    for dialect in (Dialect(model, limit, thinks=thinks) for thinks in (False, True) for limit in LIMITS):
        try:
            return dialect, read_chat(client.post(PATH, dialect.trial(), is_first_contact=True))
        except RefusedError as error:
            if error.status not in BAD_REQUEST:
                raise
            refusals.append(error)
    raise refusals[0]


def _speaks(reply: ChatReply | None) -> bool:
    return bool(reply and answer_in(reply))
