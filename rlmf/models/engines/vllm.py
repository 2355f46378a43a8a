"""A model under vLLM, in this process. It cannot stream, and gives no odds."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

from rlmf.core.records import Candidates, Message, Token
from rlmf.models.chat import Tokens
from rlmf.models.engine import Completion, Draw, EngineSettings, Keep, KeepOdds, StreamRequest
from rlmf.models.expected import with_expected
from rlmf.models.loading import adapter_rank, base_of, context_window, generation_config, load_chat, stop_tokens
from rlmf.models.numbers import NumberReader
from rlmf.models.profile import Sampling
from rlmf.support.errors import UserError
from rlmf.transport.chat_reply import Finish

# Some tokenizers have a token for each number of two digits.
_CANDIDATES = 100
# The only ranks that vLLM builds kernels for.
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)

_Listed = dict[int, Any]
"""vLLM's raw log-probabilities at one place, by token."""


class VllmEngine:
    def __init__(self, name: str, settings: EngineSettings) -> None:
        self._chat, base = load_chat(name), base_of(name)
        self._zero_point = NumberReader(self._chat).zero_point
        self._stop = stop_tokens(self._chat, generation_config(base or name))
        self._window = settings.max_model_len or context_window(name)
        self._adapter = LoRARequest("adapter", 1, name) if base else None
        options: dict[str, Any] = settings.model_dump(exclude={"name"}, exclude_none=True)
        if base:
            rank = adapter_rank(name)
            options |= {"enable_lora": True, "max_lora_rank": next((r for r in _RANKS if r >= rank), rank)}
        # "vllm" keeps the model's own sampling defaults out.
        self._llm = LLM(base or name, generation_config="vllm", max_logprobs=_CANDIDATES, **options)
        self._lock = threading.Lock()

    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        prompts = [self._chat.prompt(draw.messages) for draw in draws]
        made = self._sample(prompts, [draw.seed for draw in draws], [draw.is_answer for draw in draws], sampling)
        for number, completion in enumerate(made):
            keep(number, completion)

    def stream(self, request: StreamRequest) -> Iterator[Completion]:
        """Whole answers, for one caller at a time. `vllm serve` streams and batches, as a hosted model."""
        prompt, room = self._chat.prompt_and_room(request, self._window)
        yield from self._sample(
            [prompt], [request.seed], [True], request.sampling.model_copy(update={"max_tokens": room})
        )

    def score(
        self, conversations: Sequence[list[Message]], texts: Sequence[str], sampling: Sampling
    ) -> list[Completion]:
        prompts, written, completions = list(map(self._chat.prompt, conversations)), [], []
        ways = list(map(self._chat.ways_to_write, conversations, texts))
        every = [prompt + tokens for prompt, own in zip(prompts, ways, strict=True) for tokens in own]
        if self._window and (longest := max(map(len, every))) >= self._window:
            raise UserError(f"A prompt and its answer have {longest} tokens, and the model takes {self._window}.")
        outputs = iter(self._generate(every, SamplingParams(max_tokens=1, prompt_logprobs=_CANDIDATES)))
        for prompt, own in zip(prompts, ways, strict=True):
            scored = [(tokens, next(outputs).prompt_logprobs[len(prompt) :]) for tokens in own]
            tokens, places = max(scored, key=lambda way: sum(at[token].logprob for token, at in zip(*way, strict=True)))
            written.append(tokens)
            completions.append(self._completion(tokens, "stop", places, sampling.temperature))
        return self._with_expected(completions, prompts, written, sampling.temperature)

    def odds(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        raise UserError(
            "vLLM lists only its likeliest tokens, so it gives no exact odds. Use engine.name=transformers."
        )

    def _sample(
        self, prompts: Sequence[Tokens], seeds: Sequence[int], are_answers: Sequence[bool], sampling: Sampling
    ) -> list[Completion]:
        shared = sampling.model_dump() | {"stop_token_ids": sorted(self._stop)}
        asked = [
            SamplingParams(seed=seed, logprobs=_CANDIDATES if is_answer else None, **shared)
            for seed, is_answer in zip(seeds, are_answers, strict=True)
        ]
        written, completions = [], []
        for prompt, done in zip(prompts, self._generate(prompts, asked), strict=True):
            [output] = done.outputs
            drawn = list(output.token_ids)
            written.append(drawn[:-1] if drawn and drawn[-1] in self._stop else drawn)
            finish: Finish = "length" if output.finish_reason == "length" else "stop"
            completion = self._completion(written[-1], finish, output.logprobs, sampling.temperature)
            completions.append(replace(completion, prompt_tokens=len(prompt), completion_tokens=len(drawn)))
        return self._with_expected(completions, prompts, written, sampling.temperature)

    def _completion(
        self, tokens: Tokens, finish: Finish, places: Sequence[_Listed] | None, temperature: float
    ) -> Completion:
        if places is None:
            return Completion(self._chat.decode(tokens), finish)
        pieces, logs = self._chat.pieces(tokens), [_tempered(place, temperature) for place in places]
        spelled = [
            Token(piece, own.get(token), self._candidates(own))
            for token, piece, own in zip(tokens, pieces, logs, strict=False)
        ]
        return Completion("".join(pieces), finish, spelled)

    def _with_expected(
        self, completions: list[Completion], prompts: Sequence[Tokens], written: Sequence[Tokens], temperature: float
    ) -> list[Completion]:
        def look_ahead(wanted: list[tuple[int, int]]) -> list[Candidates]:
            contexts = [prompts[number] + written[number][:place] + self._zero_point for number, place in wanted]
            done = self._generate(contexts, SamplingParams(max_tokens=1, logprobs=_CANDIDATES))
            return [self._candidates(_tempered(each.outputs[0].logprobs[0], temperature)) for each in done]

        return with_expected(completions, look_ahead, temperature)

    def _candidates(self, logs: dict[int, float]) -> Candidates:
        return [(self._chat.spelling(token), log) for token, log in logs.items()]

    def _generate(self, prompts: Sequence[Tokens], parameters: Any) -> list[Any]:
        requests = [{"prompt_token_ids": prompt} for prompt in prompts]
        with self._lock:
            return list(self._llm.generate(requests, parameters, use_tqdm=False, lora_request=self._adapter))


def _tempered(listed: _Listed, temperature: float) -> dict[int, float]:
    """vLLM's are raw, and for a prompt it has no others.

    The mass that is not listed is put on tokens as likely as the last one listed. At temperature 1 this is exact.
    """
    raw = {token: each.logprob for token, each in listed.items() if math.isfinite(each.logprob)}
    if not raw:
        return {}
    log_k = np.sort(list(raw.values()))[::-1]
    unlisted = np.log(max(1 - np.exp(log_k).sum(), 1e-300)) + log_k[:_CANDIDATES][-1] * (1 / temperature - 1)
    total = float(np.logaddexp.reduce([*log_k / temperature, unlisted]))
    return {token: min(0.0, log / temperature - total) for token, log in raw.items()}
