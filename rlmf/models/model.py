"""A model that answers, wherever it runs. It never draws a sample that its journal holds."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from rlmf.core.records import Message, Question
from rlmf.models.engine import Completion, Draw, Engine, EngineSettings
from rlmf.models.engines.hosted import HostedEngine
from rlmf.models.profile import Profile, Sampling, saved_profile
from rlmf.models.samples import Reuse, Samples, now
from rlmf.models.saved import identity, model_in
from rlmf.support.errors import UserError
from rlmf.support.journal import key_for
from rlmf.transport.budget import Budget
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint

# Multiples of the limit, for an answer that is cut off. A hosted model may think first, and a small one may never end.
_LOCAL_ROOM, _HOSTED_ROOM = (1, 4), (1, 4, 16)


class _Wanted(NamedTuple):
    draw: Draw
    former_lucks: Sequence[str] = ()
    """What version 1 of the journal may hold it under."""


class Model:
    """`name` is a run, a model's folder, an adapter or a Hub id, or with an `endpoint`, a hosted model.

    Weights are loaded, or the server is contacted, only when a sample is first needed.
    """

    def __init__(
        self,
        name: str,
        profile: Profile | None = None,
        *,
        endpoint: Endpoint | None = None,
        budget: Budget | None = None,
        journal: Path | None = None,
        engine: EngineSettings | None = None,
        reuse: Reuse | None = None,
    ) -> None:
        self.name = name if endpoint else model_in(name)
        self.profile = profile or (Profile() if endpoint else saved_profile(self.name))
        # Two servers may give one name to different models.
        self.identity = " ".join([name, *sorted(endpoint.urls)]) if endpoint else identity(self.name)
        self._endpoint, self._budget, self._settings = endpoint, budget, engine or EngineSettings()
        self._reuse = reuse or Reuse()
        self._samples = Samples(journal, self.identity, self._reuse.since, is_hosted=endpoint is not None)

    @cached_property
    def engine(self) -> Engine:
        if self._endpoint:
            return HostedEngine(Client(self._endpoint.model_copy(update={"model": self.name}), self._budget))
        if uses_vllm(self._settings):
            from rlmf.models.engines.vllm import VllmEngine

            return VllmEngine(self.name, self._settings)
        from rlmf.models.engines.transformers import TransformersEngine

        return TransformersEngine(self.name)

    def release(self) -> None:
        """Give the GPU's memory back, for the next model in this process."""
        if vars(self).pop("engine", None) and not self._endpoint:
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    def sample(
        self, questions: Sequence[Question], count: int, seed: int, read_numbers: int = 0, *, more_room: bool = True
    ) -> list[list[Completion]]:
        """`count` independent completions of each question, the first `read_numbers` of them with their E[c].

        The random numbers follow from the seed and what is asked, wherever its row stands. Two systems therefore face
        the same luck, which narrows the interval of their paired difference.
        """
        made = self._complete(self._draws(questions, count, seed, read_numbers), self.profile.sampling, more_room)
        return [made[start : start + count] for start in range(0, len(made), count)]

    def missing(self, questions: Sequence[Question], count: int, seed: int) -> set[str]:
        """The keys of the completions that `sample` would have to draw, if no new one is cut off."""
        keys, wanted = set(), self._draws(questions, count, seed, 0)
        for sampling in self._limits(self.profile.sampling, more_room=True):
            found = [(each, self._stored(each, sampling)) for each in wanted]
            keys |= {self._samples.key(each.draw, sampling) for each, stored in found if stored is None}
            wanted = [each for each, stored in found if stored and stored.truncated]
        return keys

    def reply(
        self, conversations: Sequence[list[Message]], sampling: Sampling, attempt: int = 0, *, more_room: bool = False
    ) -> list[Completion]:
        """One completion of each conversation, as it stands. Another `attempt` is another draw."""
        wanted = [_Wanted(Draw(each, key_for(each), attempt)) for each in conversations]
        return self._complete(wanted, sampling, more_room)

    def _draws(self, questions: Sequence[Question], count: int, seed: int, read_numbers: int) -> list[_Wanted]:
        read_numbers, wanted = 0 if self._endpoint else read_numbers, []
        for question in questions:
            messages = self.profile.messages(question)
            luck = key_for(seed, question.question, question.context, question.choices, _history(question))
            ids = dict.fromkeys([question.id, *self._reuse.row_ids.get(question.question, ())])
            former = [f"{seed}\n{each}\n{question.question}" for each in ids]
            wanted += [_Wanted(Draw(messages, luck, place, place < read_numbers), former) for place in range(count)]
        return wanted

    def _limits(self, sampling: Sampling, more_room: bool) -> list[Sampling]:
        multiples = (_HOSTED_ROOM if self._endpoint else _LOCAL_ROOM) if more_room else (1,)
        return [sampling.model_copy(update={"max_tokens": sampling.max_tokens * each}) for each in multiples]

    def _complete(self, wanted: Sequence[_Wanted], sampling: Sampling, more_room: bool) -> list[Completion]:
        first, *larger = self._limits(sampling, more_room)
        made = self._within(wanted, first)
        for limit in larger:
            cut = [number for number, completion in enumerate(made) if completion.truncated]
            for number, again in zip(cut, self._within([wanted[number] for number in cut], limit), strict=True):
                # A server may refuse the larger limit.
                made[number] = made[number] if again.failure else again
        return made

    def _within(self, wanted: Sequence[_Wanted], sampling: Sampling) -> list[Completion]:
        keys = [self._samples.key(each.draw, sampling) for each in wanted]
        distinct = dict(zip(keys, wanted, strict=True))
        made = {key: stored for key, each in distinct.items() if (stored := self._stored(each, sampling, adopt=True))}
        lacking = [(key, each.draw) for key, each in distinct.items() if key not in made]

        def keep(number: int, completion: Completion) -> None:
            key, draw = lacking[number]
            made[key] = replace(completion, sampled_at=now())
            self._samples.put(draw, sampling, made[key])

        if lacking:
            self.engine.complete([draw for _, draw in lacking], sampling, keep)
        return [made[key] for key in keys]

    def _stored(self, wanted: _Wanted, sampling: Sampling, *, adopt: bool = False) -> Completion | None:
        """With `adopt`, one found under a row's id is filed by its content, since the id may change."""
        if found := self._samples.get(wanted.draw, sampling):
            return found
        for luck in wanted.former_lucks:
            if found := self._samples.get(wanted.draw._replace(luck=luck), sampling):
                if adopt:
                    self._samples.put(wanted.draw, sampling, found)
                return found
        return None


def _history(question: Question) -> list[str]:
    """What tells apart two chats that end alike."""
    return [message["content"] for message in question.messages or [] if message["role"] != "system"]


def uses_vllm(settings: EngineSettings) -> bool:
    installed = settings.name != "transformers" and find_spec("vllm") is not None
    if settings.name == "vllm" and not installed:
        raise UserError("engine.name is vllm, which is not installed. Run `pip install 'rlmf[vllm]'`, or leave it out.")
    return installed
