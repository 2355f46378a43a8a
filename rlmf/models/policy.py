"""A local model that answers questions."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rlmf.core.prompt import build_messages
from rlmf.core.records import Question
from rlmf.models import sampler
from rlmf.models.chat import Tokens
from rlmf.models.loading import load_chat, load_model
from rlmf.models.numbers import NumberReader, confidence_tokens
from rlmf.models.profile import Profile, saved_profile

_MOST_SAMPLES = 384
_MOST_CACHED_TOKENS = 65536
_READ_AT_ONCE = 16


@dataclass(frozen=True)
class Completion:
    text: str
    truncated: bool
    prompt: Tokens
    tokens: Tokens


class Policy:
    def __init__(self, name: str, profile: Profile | None = None) -> None:
        self.profile = profile or saved_profile(name)
        self._chat = load_chat(name)
        self._model = load_model(name).eval()
        self._numbers = NumberReader(self._chat)
        ends = self._model.generation_config.eos_token_id
        listed = ends if isinstance(ends, list) else [ends]
        self._stop = {*listed, self._chat.tokenizer.eos_token_id, self._chat.end_of_turn()} - {None}

    def sample(self, questions: Sequence[Question], count: int, seed: int) -> list[list[Completion]]:
        """`count` independent completions of each question.

        The random numbers follow from the seed and the question's id. Two systems therefore face the same luck,
        which narrows the interval of their paired difference.
        """
        sampling = self.profile.sampling
        prompts = [self._chat.prompt(build_messages(question, self.profile.instruction)) for question in questions]
        draws = np.stack([_draws(question, seed, (count, sampling.max_tokens)) for question in questions])
        rows = min(_MOST_SAMPLES, _MOST_CACHED_TOKENS // (max(map(len, prompts)) + sampling.max_tokens))
        at_once = max(1, rows // count)
        drawn: list[list[Tokens]] = []
        for start in range(0, len(prompts), at_once):
            batch = slice(start, start + at_once)
            drawn += sampler.sample(self._model, prompts[batch], torch.from_numpy(draws[batch]), sampling, self._stop)
        return [
            [self._completion(prompt, tokens) for tokens in group] for prompt, group in zip(prompts, drawn, strict=True)
        ]

    @torch.inference_mode()
    def expected_confidences(self, completions: Sequence[Completion]) -> list[list[float]]:
        """E[c] for each pair of each completion."""
        prefixes = [
            [each.prompt + each.tokens[: span.start] for span in confidence_tokens(self._chat, each.tokens)]
            for each in completions
        ]
        flat = [prefix for group in prefixes for prefix in group]
        values = (
            value
            for start in range(0, len(flat), _READ_AT_ONCE)
            for value in self._numbers.read(self._model, flat[start : start + _READ_AT_ONCE]).expected().tolist()
        )
        return [[next(values) for _ in group] for group in prefixes]

    def _completion(self, prompt: Tokens, tokens: Tokens) -> Completion:
        ended = tokens[-1] in self._stop
        return Completion(self._chat.decode(tokens[:-1] if ended else tokens), not ended, prompt, tokens)


def _draws(question: Question, seed: int, shape: tuple[int, int]) -> np.ndarray:
    digest = hashlib.sha256(f"{seed}\n{question.id}\n{question.question}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest)).random(shape, dtype=np.float32)
