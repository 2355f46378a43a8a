"""A model, wherever it runs. It never draws a sample that its journal holds."""

import gc
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rlmf.core.records import Message, Question
from rlmf.core.tags import find_pairs, plain_text, tag, without_thinking
from rlmf.models.engine import Completion, Draw, Engine, EngineName, EngineSettings, Odds, StreamRequest
from rlmf.models.engines.dialect import Dialect
from rlmf.models.engines.hosted import HostedEngine
from rlmf.models.journal import Kept, OddsJournal, Reuse, SampleJournal, Wanted, now
from rlmf.models.profile import Profile, Sampling, saved_profile
from rlmf.models.saved import identity, model_in
from rlmf.support.errors import UserError
from rlmf.support.journal import key_for
from rlmf.support.progress import progress_bar
from rlmf.support.usage import Meter
from rlmf.text.sentences import split_sentences
from rlmf.transport.client import Client
from rlmf.transport.endpoint import SAMPLING_FIELDS, Endpoint

if TYPE_CHECKING:
    from rlmf.models.engines.transformers import TransformersEngine

# Multiples of the limit, for an answer that is cut off. A hosted model may think first, and a small one may never end.
_LOCAL_ROOM, _HOSTED_ROOM = (1, 4), (1, 4, 16)
_FEWEST_TOKENS, _MOST_TOKENS = 32, 4096
_REPLIES_AT_ONCE = 256
_FEWEST_QUESTIONS, _MOST_QUESTIONS, _TOKENS_AT_ONCE = 32, 320, 2**17


class Missing(NamedTuple):
    """A completion that the journal does not hold."""

    prompt: str
    """The same for all that can come from one request."""
    place: int
    characters: int


class Model:
    """`name` is a run, a model's folder, an adapter or a Hub id, or with an `endpoint`, a hosted model.

    Weights are loaded, or the server is contacted, only when they are first needed. `tagged` says whether the model
    writes its confidence in tags under this profile.
    """

    def __init__(
        self,
        name: str,
        profile: Profile | None = None,
        *,
        endpoint: Endpoint | None = None,
        meter: Meter | None = None,
        journal: Path | None = None,
        odds_journal: Path | None = None,
        engine: EngineSettings | None = None,
        reuse: Reuse | None = None,
    ) -> None:
        if endpoint and profile is None and endpoint.omits is None:
            # Without a profile, no one has set how it samples.
            endpoint = endpoint.model_copy(update={"omits": SAMPLING_FIELDS})
        self.name, self.endpoint = name if endpoint else model_in(name), endpoint
        self.profile = profile or (Profile() if endpoint else saved_profile(self.name))
        # Two servers may give one name to different models.
        self.identity = " ".join([name, *sorted(endpoint.urls)]) if endpoint else identity(self.name)
        self._meter, self._settings, self._reuse = meter, engine or EngineSettings(), reuse or Reuse()
        self.dtype = None if endpoint else self._settings.dtype
        as_held = f"{self.identity} in {self.dtype}" if self.dtype else self.identity
        self._samples = SampleJournal(journal, as_held, self._reuse.since, endpoint)
        self._odds = OddsJournal(odds_journal, self.identity)
        self._engine: Engine | None = None
        self._loading = threading.Lock()

    @property
    def engine_name(self) -> EngineName:
        """Which engine it has or will have. Asking loads nothing."""
        return "hosted" if self.endpoint else "vllm" if uses_vllm(self._settings) else "transformers"

    @property
    def gives_logprobs(self) -> bool:
        """Whether its answers come with their tokens. A hosted model is asked, with harmless requests."""
        return (dialect := self.find_how_to_ask()) is None or dialect.gives_logprobs

    @property
    def samples_at_once(self) -> int:
        """How many of a hosted model's come from one request, as far as is known."""
        return self._engine.samples_at_once(self.profile.sampling) if isinstance(self._engine, HostedEngine) else 1

    @property
    def gives_states(self) -> bool:
        """vLLM has none to give, and a second copy of the weights would not fit beside it."""
        return self.engine_name == "transformers"

    @property
    def engine(self) -> Engine:
        """The first use loads it."""
        return self._engine or self.load()

    @cached_property
    def local(self) -> "TransformersEngine":
        """Its weights under transformers: the very ones that it samples, or beside vLLM a second copy."""
        from rlmf.models.engines.transformers import TransformersEngine

        return self.engine if isinstance(self.engine, TransformersEngine) else TransformersEngine.load(self.name)

    def load(self) -> Engine:
        """Load the weights now, or check the server's URL and the model's name."""
        with self._loading:
            self._engine = self._engine or self._new_engine()
            return self._engine

    def find_how_to_ask(self) -> Dialect | None:
        """Send a hosted model its trials now, if it has not had them. None for a local one."""
        engine = self.engine if self.endpoint else None
        return engine.dialect(self.profile.sampling) if isinstance(engine, HostedEngine) else None

    def release(self) -> None:
        """Give the GPU's memory back, for the next model in this process."""
        had_weights, self._engine = self._engine is not None and not self.endpoint, None
        vars(self).pop("local", None)
        if had_weights:
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    def sample(
        self,
        questions: Sequence[Question],
        count: int,
        seed: int,
        answers: int = 0,
        *,
        tagged: bool = True,
        more_room: bool = True,
    ) -> list[list[Completion]]:
        """`count` independent completions of each question, the first `answers` of them with their tokens.

        The random numbers follow from the seed and what is asked, wherever its row stands. Two systems therefore face
        the same luck, which narrows the interval of their paired difference. With `more_room`, one that is cut off is
        drawn again with 4 times the limit, and from a hosted model then with 16 times.
        """
        made = self._complete(self._wanted(questions, count, seed, answers, tagged), self.profile.sampling, more_room)
        return [made[start : start + count] for start in range(0, len(made), count)]

    def questions_at_once(self, count: int) -> int:
        """How many to give `sample`. A local model takes nearly as long over one cut answer as over a batch of them."""
        fitting = 0 if self.endpoint else _TOKENS_AT_ONCE // (count * self.profile.sampling.max_tokens)
        return max(_FEWEST_QUESTIONS, min(_MOST_QUESTIONS, fitting))

    def missing(self, questions: Sequence[Question], count: int, seed: int) -> set[Missing]:
        """The completions that `sample` would ask a hosted model for, if no new one is cut off."""
        missing, wanted = set(), self._wanted(questions, count, seed, 0, tagged=False)
        for sampling in self._limits(self.profile.sampling, more_room=True):
            found = [(each, self._samples.get(each, sampling)) for each in wanted]
            for draw in (each.draw for each, kept in found if kept is None):
                prompt = self._samples.key(Wanted(draw._replace(place=0)), sampling)
                missing.add(Missing(prompt, draw.place, sum(len(message["content"]) for message in draw.messages)))
            wanted = [each for each, kept in found if kept and kept.completion.truncated]
        return missing

    def reply(
        self, conversations: Sequence[list[Message]], sampling: Sampling, attempt: int = 0, *, more_room: bool = False
    ) -> list[Completion]:
        """One completion of each conversation, as it stands. Another `attempt` is another draw."""
        wanted = [Wanted(Draw(each, key_for(each), attempt)) for each in conversations]
        return self._complete(wanted, sampling, more_room)

    def short_replies(
        self, conversations: Sequence[list[Message]], lengths: Sequence[int], attempt: int, label: str
    ) -> list[str]:
        """For rating or rewriting: greedy at the first attempt, and sampled after it. One that was cut off is empty.

        `lengths` are the most characters to expect. Each is rounded up alone, since the limit is part of a key.
        """
        limits = [min(_MOST_TOKENS, max(_FEWEST_TOKENS, 1 << (length // 2).bit_length())) for length in lengths]
        replies = [""] * len(conversations)
        if not conversations:
            return replies
        with progress_bar(label, len(conversations), "replies") as progress:
            for limit in sorted(set(limits)):
                sampling = Sampling(temperature=0.7, top_k=0 if attempt else 1, max_tokens=limit)
                numbers = [number for number, each in enumerate(limits) if each == limit]
                for start in range(0, len(numbers), _REPLIES_AT_ONCE):
                    batch = numbers[start : start + _REPLIES_AT_ONCE]
                    made = self.reply([conversations[number] for number in batch], sampling, attempt)
                    for number, reply in zip(batch, made, strict=True):
                        replies[number] = "" if reply.truncated else reply.text
                    progress.update(len(batch))
        return replies

    def stream(
        self,
        question: Question,
        *,
        seed: int,
        max_tokens: int | None = None,
        called_off: threading.Event | None = None,
        tagged: bool = True,
    ) -> Iterator[Completion]:
        """The answer so far, at each new pair of tags or whenever a plain sentence may have ended.

        The last has a `finish`, unless it is called off. Any number of threads may stream at once.
        """
        sampling = self.profile.sampling
        sampling = sampling.model_copy(update={"max_tokens": max_tokens or sampling.max_tokens})
        messages = self.profile.messages(question)
        return self.engine.stream(StreamRequest(messages, sampling, seed, called_off or threading.Event(), tagged))

    def score(self, questions: Sequence[Question], texts: Sequence[str], *, tagged: bool = True) -> list[Completion]:
        """Each text as if the model had written it, with the tokens that it would have come with.

        For a model that writes tags, a text without any gets them, with the numbers that the model would expect.
        A text is tokenised afresh, so where the model had spelled a word otherwise, its score differs from the draw's.
        """
        conversations, sampling = list(map(self.profile.messages, questions)), self.profile.sampling
        if not conversations:
            return []
        if not tagged:
            return self.engine.score(conversations, list(map(plain_text, texts)), sampling)
        plain = {number: plain_text(text) for number, text in enumerate(texts) if not find_pairs(text)}
        first = [
            _in_tags(plain[n], None, self.profile) if n in plain else without_thinking(text)
            for n, text in enumerate(texts)
        ]
        scored = self.engine.score(conversations, first, sampling)
        # A sentence is read after the numbers before it, so they should be the model's own.
        again = {n: text for n in plain if (text := _in_tags(plain[n], scored[n].expected, self.profile)) != first[n]}
        if again:
            rescored = self.engine.score([conversations[number] for number in again], [*again.values()], sampling)
            for number, completion in zip(again, rescored, strict=True):
                scored[number] = completion
        return scored

    def with_states(self, questions: Sequence[Question], texts: Sequence[str], layer: int) -> Iterator[Completion]:
        """Each text as the answer to its question, with the states that so many layers make of its tokens.

        One that does not fit the window has none. No journal keeps them.
        """
        if not self.gives_states:
            raise UserError(f"The {self.engine_name} engine gives no hidden states. Use engine.name=transformers.")
        return self.local.with_states(list(map(self.profile.messages, questions)), texts, layer)

    def odds(self, conversations: Sequence[list[Message]], options: Sequence[str]) -> list[Odds | None]:
        """Of each option as a reply's first word. None where a server refused the prompt, or listed no option."""
        keys = [self._odds.key(each, options) for each in conversations]
        found: dict[str, Odds | None] = {key: odds for key in keys if (odds := self._odds.get(key, len(options)))}
        lacking = list({key: each for key, each in zip(keys, conversations, strict=True) if key not in found}.items())

        def keep(number: int, odds: Odds | None) -> None:
            found[lacking[number][0]] = odds
            self._odds.put(lacking[number][0], odds)

        if lacking:
            (self.engine if self.endpoint else self.local).odds([each for _, each in lacking], options, keep)
        return [found[key] for key in keys]

    def check_it_gives_odds(self) -> None:
        """So that a hosted model is refused before any sample is paid for."""
        if self.endpoint:
            self.engine.odds([], (), lambda _number, _odds: None)

    def _new_engine(self) -> Engine:
        if self.endpoint:
            client = Client(self.endpoint.model_copy(update={"model": self.name or None}), self._meter)
            return HostedEngine(client, looks_ahead=self.profile.readout == "expected")
        if self.engine_name == "vllm":
            from rlmf.models.engines.vllm import VllmEngine

            return VllmEngine(self.name, self._settings)
        from rlmf.models.engines.transformers import TransformersEngine

        return TransformersEngine.load(self.name)

    def _wanted(self, questions: Sequence[Question], count: int, seed: int, answers: int, tagged: bool) -> list[Wanted]:
        wanted, with_numbers = [], answers if tagged and not self.endpoint else 0
        for question in questions:
            messages = self.profile.messages(question)
            luck = key_for(seed, question.question, question.context, question.choices, _history(messages))
            ids = dict.fromkeys([question.id, *self._reuse.row_ids.get(question.question, ())])
            former = [f"{seed}\n{each}\n{question.question}" for each in ids]
            wanted += [Wanted(Draw(messages, luck, n, n < answers), n < with_numbers, former) for n in range(count)]
        return wanted

    def _limits(self, sampling: Sampling, more_room: bool) -> list[Sampling]:
        multiples = (_HOSTED_ROOM if self.endpoint else _LOCAL_ROOM) if more_room else (1,)
        return [sampling.model_copy(update={"max_tokens": sampling.max_tokens * each}) for each in multiples]

    def _complete(self, wanted: Sequence[Wanted], sampling: Sampling, more_room: bool) -> list[Completion]:
        first, *larger = self._limits(sampling, more_room)
        made = self._within(wanted, first)
        for limit in larger:
            cut = [number for number, completion in enumerate(made) if completion.truncated]
            for number, again in zip(cut, self._within([wanted[number] for number in cut], limit), strict=True):
                # A server may refuse the larger limit.
                made[number] = made[number] if again.failure else again
        return made

    def _within(self, wanted: Sequence[Wanted], sampling: Sampling) -> list[Completion]:
        keys = [self._samples.key(each, sampling) for each in wanted]
        distinct = dict(zip(keys, wanted, strict=True))
        kept = {
            key: found for key, each in distinct.items() if (found := self._samples.get(each, sampling, adopt=True))
        }
        made = {key: each.completion for key, each in kept.items()}
        lacking = [key for key in distinct if key not in kept]

        def keep(key: str, completion: Completion) -> None:
            made[key] = completion
            self._samples.put(distinct[key], sampling, completion)

        if bare := [key for key, each in kept.items() if self._should_score(distinct[key], each)]:
            texts = [made[key].text for key in bare]
            scored = self.engine.score([distinct[key].draw.messages for key in bare], texts, sampling)
            for key, each in zip(bare, scored, strict=True):
                is_the_same = each.text == made[key].text
                expected = each.expected if is_the_same and kept[key].has_older_numbers else made[key].expected
                keep(key, replace(made[key], tokens=each.tokens if is_the_same else None, expected=expected))
        if lacking:
            draws = [distinct[key].draw for key in lacking]
            self.engine.complete(draws, sampling, lambda n, new: keep(lacking[n], replace(new, sampled_at=now())))
        return [made[key] for key in keys]

    def _should_score(self, wanted: Wanted, kept: Kept) -> bool:
        """Whether an answer was kept without what its read-outs need. A hosted one goes without, at no cost."""
        if self.endpoint or not wanted.draw.is_answer:
            return False
        if kept.has_older_numbers or kept.was_asked_for_tokens:
            return kept.has_older_numbers
        return not (wanted.has_numbers and self.profile.readout in ("sampled", "expected"))


def uses_vllm(settings: EngineSettings) -> bool:
    """Whether a local model runs under vLLM. Settings that need it raise where it is not installed."""
    installed = settings.name != "transformers" and find_spec("vllm") is not None
    if settings.name == "vllm" and not installed:
        raise UserError(
            "engine.name is vllm, which is not installed. Run `pip install -c constraints.txt '.[vllm]'` in rlmf's "
            "source folder, or leave it out."
        )
    if settings.dtype and not installed:
        raise UserError("engine.dtype is for vLLM, which is not in use here. Leave it out, or set engine.name=vllm.")
    return installed


def _history(messages: list[Message]) -> list[str]:
    """What tells apart two chats that end alike."""
    return [message["content"] for message in messages[:-1] if message["role"] != "system"]


def _in_tags(text: str, confidences: Sequence[float | None] | None, profile: Profile) -> str:
    """As pre-SFT teaches it, with the space between two sentences outside their tags."""
    pieces, position, numbers = [], 0, iter(confidences or [])
    for sentence in split_sentences(text):
        start, number = text.index(sentence, position), next(numbers, None)
        between = text[position:start]
        pieces += [
            between if between.isspace() else " ",
            tag(sentence, profile.number(0.5 if number is None else number, 1)),
        ]
        position = start + len(sentence)
    return "".join(pieces).strip()
