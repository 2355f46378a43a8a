"""A model that answers, wherever it runs. It never draws a sample that its journal holds."""

import gc
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from rlmf.core.errors import UserError
from rlmf.core.journal import Journal, key_for
from rlmf.core.prompt import build_messages
from rlmf.core.records import Message, Question
from rlmf.models.engine import Completion, Draw, Engine, EngineSettings
from rlmf.models.hosted import HostedEngine
from rlmf.models.profile import Profile, Sampling, saved_profile
from rlmf.models.saved import identity, model_in
from rlmf.transport.budget import Budget
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint


class Policy:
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
    ) -> None:
        self.name = name if endpoint else model_in(name)
        self.profile = profile or (Profile() if endpoint else saved_profile(self.name))
        # Two servers may give one name to different models.
        self.identity = " ".join([name, *sorted(endpoint.urls)]) if endpoint else identity(self.name)
        self._endpoint, self._budget, self._settings = endpoint, budget, engine or EngineSettings()
        self._journal = Journal(journal)

    @cached_property
    def engine(self) -> Engine:
        if self._endpoint:
            return HostedEngine(Client(self._endpoint.model_copy(update={"model": self.name}), self._budget))
        if uses_vllm(self._settings):
            from rlmf.models.under_vllm import VllmEngine

            return VllmEngine(self.name, self._settings)
        from rlmf.models.local import TransformersEngine

        return TransformersEngine(self.name)

    def release(self) -> None:
        """Give the GPU's memory back, for the next model in this process."""
        if vars(self).pop("engine", None) and not self._endpoint:
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    def sample(
        self, questions: Sequence[Question], count: int, seed: int, read_numbers: int = 0
    ) -> list[list[Completion]]:
        """`count` independent completions of each question, the first `read_numbers` of them with their E[c].

        The random numbers follow from the seed and the question's id. Two systems therefore face the same luck,
        which narrows the interval of their paired difference.
        """
        made = self._complete(self._draws(questions, count, seed, read_numbers), self.profile.sampling)
        return [made[start : start + count] for start in range(0, len(made), count)]

    def missing(self, questions: Sequence[Question], count: int, seed: int) -> set[str]:
        """The keys of the completions that `sample` would have to draw."""
        keys = {self._key(draw, self.profile.sampling) for draw in self._draws(questions, count, seed, 0)}
        return {key for key in keys if self._journal.get(key) is None}

    def reply(self, conversations: Sequence[list[Message]], sampling: Sampling, attempt: int = 0) -> list[Completion]:
        """One completion of each conversation, as it stands. Another `attempt` is another draw."""
        return self._complete([Draw(each, key_for(each), attempt) for each in conversations], sampling)

    def _draws(self, questions: Sequence[Question], count: int, seed: int, read_numbers: int) -> list[Draw]:
        read_numbers = 0 if self._endpoint else read_numbers
        prompts = [(build_messages(q, self.profile.instruction), f"{seed}\n{q.id}\n{q.question}") for q in questions]
        return [Draw(*prompt, place, place < read_numbers) for prompt in prompts for place in range(count)]

    def _key(self, draw: Draw, sampling: Sampling) -> str:
        return key_for(self.identity, draw, sampling.model_dump())

    def _complete(self, draws: Sequence[Draw], sampling: Sampling) -> list[Completion]:
        keys = [self._key(draw, sampling) for draw in draws]
        made = {key: Completion(**stored) for key in keys if (stored := self._journal.get(key))}
        wanted = list({key: draw for key, draw in zip(keys, draws, strict=True) if key not in made}.items())

        def keep(number: int, completion: Completion) -> None:
            made[wanted[number][0]] = completion
            self._journal.put(wanted[number][0], asdict(completion))

        if wanted:
            self.engine.complete([draw for _, draw in wanted], sampling, keep)
        return [made[key] for key in keys]


def uses_vllm(settings: EngineSettings) -> bool:
    installed = settings.name != "transformers" and find_spec("vllm") is not None
    if settings.name == "vllm" and not installed:
        raise UserError("engine.name is vllm, which is not installed. Run `pip install 'rlmf[vllm]'`, or leave it out.")
    return installed
