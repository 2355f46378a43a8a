"""A model under transformers, in this process. It can do everything."""

import hashlib
import math
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice
from typing import Any, Self

import numpy as np
import torch
from tqdm import tqdm
from typing_extensions import override

from rlmf.core.records import Candidates, Message, Token
from rlmf.models.attention import use_shared_attention
from rlmf.models.chat import Chat, Tokens, spellings_of
from rlmf.models.engine import LISTED, Completion, Draw, Engine, Keep, KeepOdds, Odds, StreamRequest
from rlmf.models.engines.batching import Batcher
from rlmf.models.expected import Ahead, with_expectations
from rlmf.models.hardware import release_cpu_threads, without_cudnn_attention
from rlmf.models.loading import load_chat, load_model, stop_tokens
from rlmf.models.logits import Step, batches, hidden_states, layers_of, next_token_logits, steps_of
from rlmf.models.numbers import NumberReader
from rlmf.models.profile import Sampling
from rlmf.models.sampler import Decoding
from rlmf.support.errors import UserError
from rlmf.transport.chat_reply import Finish

# Each pass reads all the weights, so the more rows it serves the better.
_MOST_LOGITS = 2**26
_MOST_CACHED_TOKENS = 65536
_MOST_TOKENS_FOR_STATES = 16384


class TransformersEngine(Engine):
    """The one engine that gives exact odds and hidden states. Its log-probabilities are before top-k and top-p."""

    def __init__(self, model: Any, chat: Chat) -> None:
        self.model, self.chat = model, chat
        use_shared_attention(model)
        self.stop = stop_tokens(chat, model.generation_config)
        self.window: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.batcher = Batcher(self)
        self._spellings: dict[str, Tokens] = {}
        self._reading = threading.Lock()

    @classmethod
    def load(cls, name: str) -> Self:
        """From a Hub id, a model's folder or an adapter, on the GPU if there is one."""
        chat = load_chat(name)
        return cls(load_model(name).eval(), chat)

    @cached_property
    def numbers(self) -> NumberReader:
        """The tokens in which this model writes a confidence."""
        return NumberReader(self.chat)

    @property
    def telling_layer(self) -> int:
        """At two thirds of the depth. Later layers are mostly about the next token."""
        return max(1, round(len(layers_of(self.model)) * 2 / 3))

    @override
    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        groups = [list(same) for _, same in groupby(range(len(draws)), key=lambda number: draws[number][:2])]
        prompts = [self.chat.prompt(draws[group[0]].messages) for group in groups]
        # Prompts of like length need the least padding.
        order = sorted(range(len(groups)), key=lambda number: len(prompts[number]))
        groups, prompts = [groups[number] for number in order], [prompts[number] for number in order]
        count = max(map(len, groups))
        vocabulary = self.model.config.get_text_config().vocab_size
        rows = min(_MOST_LOGITS // vocabulary, _MOST_CACHED_TOKENS // (len(prompts[-1]) + sampling.max_tokens))
        at_once = math.ceil(len(groups) / math.ceil(len(groups) / max(1, rows // count)))
        starts, layout = range(0, len(groups), at_once), "  Sampling: {n}/{total} batches, {remaining} left"
        # On a terminal only, under the caller's own bar, which would stand still for minutes on a CPU.
        for start in tqdm(starts, bar_format=layout, leave=False, disable=len(starts) < 2 or None):
            batch = slice(start, start + at_once)
            made = self._decode([[draws[n] for n in group] for group in groups[batch]], prompts[batch], count, sampling)
            for number, completion in zip((n for group in groups[batch] for n in group), made, strict=True):
                keep(number, completion)

    @override
    def stream(self, request: StreamRequest) -> Iterator[Completion]:
        return self.batcher.stream(request)

    @override
    def score(
        self, conversations: Sequence[list[Message]], texts: Sequence[str], sampling: Sampling
    ) -> list[Completion]:
        prompts, written, completions = list(map(self.chat.prompt, conversations)), [], []
        ways = list(map(self.chat.ways_to_write, conversations, texts))
        every = [(prompt, tokens) for prompt, own in zip(prompts, ways, strict=True) for tokens in own]
        contexts = [prompt + tokens[:place] for prompt, tokens in every for place in range(len(tokens))]
        steps = iter(self._steps(contexts, [token for _, tokens in every for token in tokens], sampling.temperature))
        for own in ways:
            scored = [(tokens, list(islice(steps, len(tokens)))) for tokens in own]
            tokens, likeliest = max(scored, key=lambda way: sum(step.logprob for step in way[1]))
            written.append(tokens)
            completions.append(self.completion(tokens, "stop", likeliest))
        return self._with_expected(completions, prompts, written, sampling.temperature)

    def with_states(
        self, conversations: Sequence[list[Message]], texts: Sequence[str], layer: int
    ) -> Iterator[Completion]:
        """As `Model.with_states`, in batches that bound the memory."""
        asked = [(self.chat.prompt(c), self.chat.encode(text)) for c, text in zip(conversations, texts, strict=True)]
        at_once = max(1, _MOST_TOKENS_FOR_STATES // max((len(p) + len(own) for p, own in asked), default=1))
        for start in range(0, len(asked), at_once):
            yield from self._with_states(asked[start : start + at_once], layer)
        # Another thread may be decoding.
        release_cpu_threads()

    @torch.inference_mode()
    @without_cudnn_attention
    def _with_states(self, asked: Sequence[tuple[Tokens, Tokens]], layer: int) -> list[Completion]:
        places = [range(-len(own), 0) if len(p) + len(own) <= (self.window or math.inf) else () for p, own in asked]
        sequences = [prompt + own for (prompt, own), wanted in zip(asked, places, strict=True) if wanted]
        state_nh = torch.empty(0, 0)
        if sequences:
            # Callers who come together would otherwise each hold a batch in memory.
            with self._reading:
                state_nh = hidden_states(self.model, sequences, list(filter(None, places)), layer).cpu()
        completions = []
        for (_, own), state_th in zip(asked, state_nh.split(list(map(len, places))), strict=True):
            pieces, states = self.chat.pieces(own), state_th.numpy() if len(state_th) else None
            completions.append(Completion("".join(pieces), tokens=[Token(p, None) for p in pieces], states=states))
        return completions

    @torch.inference_mode()
    @without_cudnn_attention
    @override
    def odds(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        spellings = self._tokens_of(options)
        prompts = list(map(self.chat.prompt, conversations))
        for numbers in batches(self.model, prompts):
            logits = next_token_logits(self.model, [prompts[number] for number in numbers])
            log_dv = logits.distinct_dv.float().log_softmax(-1)
            log_do = torch.stack([log_dv[:, tokens].logsumexp(-1) for tokens in spellings], dim=1)
            for number, logs in zip(numbers, log_do[logits.row_c].tolist(), strict=True):
                keep(number, Odds(logs, len(prompts[number])))

    def log_probabilities(self, contexts: Sequence[Tokens], following: Tokens) -> list[float]:
        """Of each token after its context."""
        return [step.logprob for step in self._steps(contexts, following, temperature=1)]

    def completion(self, tokens: Tokens, finish: Finish | None, steps: Sequence[Step] | None) -> Completion:
        """`tokens` hold no stop token."""
        if steps is None:
            return Completion(self.chat.decode(tokens), finish)
        pieces = self.chat.pieces(tokens)
        spelled = [
            # The digits are many, and matter only where a confidence may begin, or go on after its point.
            Token(piece, _finite(step.logprob), self.candidates(step, digits=before.rstrip()[-1:] in ">."))
            for before, piece, step in zip(["", *pieces], pieces, steps, strict=False)
        ]
        return Completion("".join(pieces), finish, spelled)

    def candidates(self, step: Step, *, digits: bool = True) -> Candidates:
        """The likeliest tokens at one place, spelled out, and with `digits` every token of digits too."""
        listed = slice(None if digits else LISTED)
        logs = dict(zip(step.token_k[listed].tolist(), step.logprob_k[listed].tolist(), strict=True))
        return [(self.chat.spelling(token), log) for token, log in logs.items() if math.isfinite(log)]

    def _decode(
        self, groups: Sequence[Sequence[Draw]], prompts: Sequence[Tokens], count: int, sampling: Sampling
    ) -> list[Completion]:
        tokens_left = self.window - max(map(len, prompts)) if self.window else sampling.max_tokens
        limit = max(1, min(sampling.max_tokens, tokens_left))
        uniform_pnt = torch.from_numpy(np.stack([_uniform(group, count, limit) for group in groups]))
        draws = {row * count + place: draw for row, group in enumerate(groups) for place, draw in enumerate(group)}
        answers = [number for number, draw in draws.items() if draw.is_answer]
        decoding = Decoding(self.model, prompts, uniform_pnt, answers, self.numbers.digits if answers else ())
        for _ in decoding.passes(sampling, self.stop):
            pass
        written, completions = [], []
        for number in draws:
            tokens = decoding.completions[number]
            ended = tokens[-1] in self.stop
            written.append(tokens[:-1] if ended else tokens)
            completions.append(self.completion(written[-1], "stop" if ended else "length", decoding.steps.get(number)))
        return self._with_expected(completions, [prompts[n // count] for n in draws], written, sampling.temperature)

    def _with_expected(
        self, completions: list[Completion], prompts: Sequence[Tokens], written: Sequence[Tokens], temperature: float
    ) -> list[Completion]:
        def look_ahead(wanted: list[Ahead]) -> list[Candidates]:
            contexts = [prompts[n] + written[n][:place] + self.numbers.spelled(begun) for n, place, begun in wanted]
            return list(map(self.candidates, self._steps(contexts, [0] * len(contexts), temperature)))

        return with_expectations(completions, look_ahead, temperature)

    @torch.inference_mode()
    @without_cudnn_attention
    def _steps(self, contexts: Sequence[Tokens], following: Tokens, temperature: float) -> list[Step]:
        steps: dict[int, Step] = {}
        for numbers in batches(self.model, contexts):
            logits = next_token_logits(self.model, [contexts[number] for number in numbers])
            tokens = [following[number] for number in numbers]
            found = steps_of(logits.distinct_dv[logits.row_c], tokens, temperature, self.numbers.digits)
            steps |= dict(zip(numbers, found, strict=True))
        return [steps[number] for number in range(len(contexts))]

    def _tokens_of(self, options: Sequence[str]) -> list[Tokens]:
        for option in set(options) - self._spellings.keys():
            self._spellings[option] = spellings_of(self.chat, option)
        spellings = [self._spellings[option] for option in options]
        if len({token for tokens in spellings for token in tokens}) < sum(map(len, spellings)):
            raise UserError(f"This tokenizer begins {' and '.join(options)} with one token. Use another model.")
        return spellings


def _finite(log: float) -> float | None:
    return log if math.isfinite(log) else None


def _uniform(group: Sequence[Draw], count: int, tokens: int) -> np.ndarray:
    """A row of random numbers for each draw. The last is repeated to fill `count` rows, which costs no decoding.

    A longer row begins with the shorter one, so that more room lets the same answer go on.
    """
    luck = int.from_bytes(hashlib.sha256(group[0].luck.encode()).digest())
    rows = [np.random.default_rng([luck, draw.place]).random(tokens, dtype=np.float32) for draw in group]
    return np.stack(rows + rows[-1:] * (count - len(rows)))
