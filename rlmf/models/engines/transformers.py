"""Sampling with transformers."""

import hashlib
from collections.abc import Sequence
from itertools import groupby, islice

import numpy as np
import torch

from rlmf.models import sampler
from rlmf.models.chat import Tokens
from rlmf.models.engine import Completion, Draw, Keep
from rlmf.models.loading import load_chat, load_model, stop_tokens
from rlmf.models.numbers import NumberReader, confidence_prefixes
from rlmf.models.profile import Sampling

_MOST_SAMPLES = 384
_MOST_CACHED_TOKENS = 65536
_READ_AT_ONCE = 16


class TransformersEngine:
    def __init__(self, name: str) -> None:
        self.chat = load_chat(name)
        self.model = load_model(name).eval()
        self._numbers = NumberReader(self.chat)
        self.stop = stop_tokens(self.chat, self.model.generation_config)
        self._window = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        groups = [list(same) for _, same in groupby(range(len(draws)), key=lambda number: draws[number][:2])]
        prompts = [self.chat.prompt(draws[group[0]].messages) for group in groups]
        count = max(map(len, groups))
        rows = min(_MOST_SAMPLES, _MOST_CACHED_TOKENS // (max(map(len, prompts)) + sampling.max_tokens))
        at_once = max(1, rows // count)
        for start in range(0, len(groups), at_once):
            batch = slice(start, start + at_once)
            tokens_left = self._window - max(map(len, prompts[batch])) if self._window else sampling.max_tokens
            limit = max(1, min(sampling.max_tokens, tokens_left))
            uniform_pnt = np.stack([_uniform([draws[n] for n in group], count, limit) for group in groups[batch]])
            drawn = sampler.sample(self.model, prompts[batch], torch.from_numpy(uniform_pnt), sampling, self.stop)
            made = [
                (number, prompt, tokens)
                for group, prompt, samples in zip(groups[batch], prompts[batch], drawn, strict=True)
                for number, tokens in zip(group, samples, strict=False)
            ]
            prefixes = {n: confidence_prefixes(self.chat, *pair) for n, *pair in made if draws[n].read_numbers}
            values = iter(self.expected([prefix for each in prefixes.values() for prefix in each]))
            for number, _, tokens in made:
                ended = tokens[-1] in self.stop
                expected = list(islice(values, len(prefixes[number]))) if number in prefixes else None
                keep(number, Completion(self.chat.decode(tokens[:-1] if ended else tokens), not ended, expected))

    @torch.inference_mode()
    def expected(self, prefixes: Sequence[Tokens]) -> list[float]:
        return [
            value
            for start in range(0, len(prefixes), _READ_AT_ONCE)
            for value in self._numbers.read(self.model, prefixes[start : start + _READ_AT_ONCE]).expected().tolist()
        ]


def _uniform(group: Sequence[Draw], count: int, tokens: int) -> np.ndarray:
    """A row of random numbers for each draw. The last is repeated to fill `count` rows, which costs no decoding.

    A longer row begins with the shorter one, so that more room lets the same answer go on.
    """
    luck = int.from_bytes(hashlib.sha256(group[0].luck.encode()).digest())
    rows = [np.random.default_rng([luck, draw.place]).random(tokens, dtype=np.float32) for draw in group]
    return np.stack(rows + rows[-1:] * (count - len(rows)))
