"""Which fields and roles a hosted model takes, found by trial, since servers refuse different ones."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from rlmf.core.prompt import without_system_role
from rlmf.core.records import Message
from rlmf.core.tags import without_thinking
from rlmf.models.engine import LISTED
from rlmf.models.profile import Sampling
from rlmf.support.errors import RLMFError
from rlmf.transport.chat import BAD_REQUEST, HELLO, LIMITS, PATH, Body, Trials
from rlmf.transport.chat_reply import ChatReply, read_chat
from rlmf.transport.client import Client
from rlmf.transport.endpoint import SAMPLING_FIELDS
from rlmf.transport.faults import RefusedError

_IGNORED_BY_OLLAMA = ("top_k", "min_p")
_WAYS_NOT_TO_THINK = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
# Where thinking cannot be switched off, it counts against the limit.
_THINKING_TOKENS = 4096
_LIST_LENGTHS = (LISTED, 5, 0)
_DELIVERIES: tuple[Body, ...] = ({"stream": True, "stream_options": {"include_usage": True}}, {"stream": True})
_TRIAL = [{"role": "system", "content": "Be brief."}, HELLO]
_TRIAL_SAMPLING = Sampling(temperature=0.7, max_tokens=16)


@dataclass(frozen=True)
class Dialect:
    """How one hosted model is to be asked. `fields` are the optional ones that it takes."""

    model: str
    limit: str = LIMITS[0]
    """The name of the field that limits a reply's length."""
    fields: tuple[str, ...] = ()
    has_system_role: bool = False
    thinks: bool = False
    listed: int | None = None
    """How many candidates it may be asked to list for each token. None if it refuses log-probabilities."""
    gives_logprobs: bool = False
    """A server may take the request for them, and give none."""

    @property
    def logprobs(self) -> Body:
        """The fields that ask for them."""
        if self.listed is None:
            return {}
        return {"logprobs": True, "top_logprobs": self.listed} if self.listed else {"logprobs": True}

    def body(self, messages: list[Message], sampling: Sampling, seed: int) -> Body:
        """A chat request with only what this server takes. Greedy sampling becomes a temperature of 0."""
        values = sampling.model_dump() | _WAYS_NOT_TO_THINK
        values |= {"temperature": 0 if sampling.is_greedy else sampling.temperature, "seed": seed}
        return {
            "model": self.model,
            "messages": messages if self.has_system_role else without_system_role(messages),
            self.limit: sampling.max_tokens + _THINKING_TOKENS * self.thinks,
            **{field: values[field] for field in self.fields},
        }

    def trial(self, sampling: Sampling = _TRIAL_SAMPLING) -> Body:
        """A harmless request, and a short one whatever the sampling's own limit."""
        return self.body(_TRIAL, sampling.model_copy(update={"max_tokens": _TRIAL_SAMPLING.max_tokens}), seed=0)

    def with_field(self, field: str) -> "Dialect":
        """The same, but that it also sends this."""
        return replace(self, fields=tuple(dict.fromkeys([*self.fields, field])))

    def without(self, fields: Collection[str]) -> "Dialect":
        """The same, but that it sends none of these."""
        return replace(self, fields=tuple(field for field in self.fields if field not in fields))


def changed_fields(sampling: Sampling) -> list[str]:
    """Those that are not at their defaults. Greedy sampling is asked for with a temperature of 0."""
    changed = {*sampling.model_dump(exclude_defaults=True), *["temperature"] * sampling.is_greedy}
    return [field for field in SAMPLING_FIELDS if field in changed]


def unsent_fields(sampling: Sampling, omits: Collection[str] | None) -> list[str]:
    """Those that are left to the server."""
    return [field for field in SAMPLING_FIELDS if field in (omits or ()) and field not in changed_fields(sampling)]


def fields_to_send(sampling: Sampling, omits: Collection[str] | None) -> tuple[str, ...]:
    """In the order that they are kept, where a server takes only some together."""
    ordered = dict.fromkeys([*changed_fields(sampling), *SAMPLING_FIELDS])
    return tuple(field for field in ordered if field not in unsent_fields(sampling, omits))


def fullest(model: str, wanted: Sequence[str]) -> tuple[Dialect, Body]:
    """What a server that refuses nothing is sent, and the fields that make it stream."""
    fields = (*wanted, "seed", "chat_template_kwargs")
    return Dialect(model, fields=fields, has_system_role=True, listed=LISTED), _DELIVERIES[0]


def find_dialect(client: Client, model: str, wanted: Sequence[str]) -> Dialect:
    """One request where the server takes everything. Otherwise each part is added, in turn, to the barest request.

    Of the sampling fields, only the `wanted` are tried.
    """
    full, _ = fullest(model, wanted)
    first = Trials(client, None, is_first_contact=True)
    if first.first([full], _trial_with_logprobs, _speaks):
        dialect = replace(full, gives_logprobs=_has_logprobs(first.replies[-1]))
    else:
        dialect = first.first([replace(full, listed=None)], Dialect.trial, _speaks) or _built_up(client, model, wanted)
        lengths = [replace(dialect, listed=each) for each in _LIST_LENGTHS if replace(dialect, listed=each) != full]
        trials = Trials(client, dialect.trial())
        if listing := trials.first(lengths, _trial_with_logprobs, _speaks):
            dialect = replace(listing, gives_logprobs=_has_logprobs(trials.replies[-1]))
    return dialect.without(_IGNORED_BY_OLLAMA) if any(reply.is_ollamas for reply in first.replies) else dialect


def find_delivery(client: Client, dialect: Dialect) -> Body:
    """The fields that make it stream. A trial finds them, so that no caller's prompt is blamed for them."""
    trial = _trial_with_logprobs(dialect)
    return Trials(client, trial).first(_DELIVERIES, lambda fields: trial | fields) or {}


def answer_in(reply: ChatReply) -> str:
    """The reply's text without any thinking."""
    return without_thinking(reply.text).strip()


def _built_up(client: Client, model: str, wanted: Sequence[str]) -> Dialect:
    bare, reply = _barest(client, model)
    trials = Trials(client, bare.trial(), reply)

    def first_taken(dialects: Iterable[Dialect]) -> Dialect | None:
        return trials.first(dialects, Dialect.trial)

    dialect = first_taken(map(bare.with_field, _WAYS_NOT_TO_THINK)) or bare
    # Only a model that will not stop thinking needs the room for it.
    ways = [dialect, dialect.with_field("reasoning_effort")]
    ways = [replace(each, thinks=thinks) for thinks in (False, True) for each in ways]
    if not (speaking := trials.first(ways, Dialect.trial, _speaks)):
        raise RLMFError(f"{model} replies with no text: {reply.text!r:.300}\nCheck the server, or use another.")
    dialect = first_taken([replace(speaking, has_system_role=True)]) or speaking
    for field in (*wanted, "seed"):
        dialect = first_taken([dialect.with_field(field)]) or dialect
    return dialect


def _barest(client: Client, model: str) -> tuple[Dialect, ChatReply]:
    refusals = []
    # Ollama ignores the second name, so that is only for a server that refuses the first.
    # Some servers refuse a limit that their model's thinking would use up.
    for dialect in (Dialect(model, limit, thinks=thinks) for thinks in (False, True) for limit in LIMITS):
        try:
            return dialect, read_chat(client.post(PATH, dialect.trial(), is_first_contact=True))
        except RefusedError as error:
            if error.status not in BAD_REQUEST:
                raise
            refusals.append(error)
    raise refusals[0]


def _trial_with_logprobs(dialect: Dialect) -> Body:
    return dialect.trial() | dialect.logprobs


def _speaks(reply: ChatReply) -> bool:
    return bool(answer_in(reply))


def _has_logprobs(reply: ChatReply) -> bool:
    return any(token.logprob is not None for token in reply.tokens)
