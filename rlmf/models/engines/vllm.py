"""A model under vLLM, in this process. It cannot stream, and gives no odds."""

import logging
import math
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig
from typing_extensions import override

from rlmf.core.records import Candidates, Message, Token
from rlmf.models import hardware
from rlmf.models.chat import Tokens
from rlmf.models.engine import Completion, Draw, Engine, EngineSettings, Keep, KeepOdds, StreamRequest
from rlmf.models.engines.vllm_worker import ending_with_this_process
from rlmf.models.expected import Ahead, with_expectations
from rlmf.models.loading import adapter_rank, base_of, context_window, generation_config, load_chat, stop_tokens
from rlmf.models.numbers import NumberReader
from rlmf.models.profile import Sampling
from rlmf.support.errors import UserError, first_line
from rlmf.transport.chat_reply import Finish
from rlmf.transport.faults import TooLongError

logger = logging.getLogger(__name__)

# vLLM reads these as it is imported, and the user's own values stand. Its log would otherwise go to stdout.
_ENVIRONMENT = {"VLLM_LOGGING_LEVEL": "ERROR", "VLLM_LOGGING_STREAM": "ext://sys.stderr", "VLLM_NO_USAGE_STATS": "1"}
# Some tokenizers have a token for each number of two digits.
_CANDIDATES = 100
# The only ranks that vLLM builds kernels for.
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)

_Listed = dict[int, Any]
"""vLLM's raw log-probabilities at one place, by token."""


class VllmEngine(Engine):
    """Its log-probabilities are worked out at the sampling temperature from the 100 likeliest tokens."""

    def __init__(self, name: str, settings: EngineSettings) -> None:
        for variable, value in _ENVIRONMENT.items():
            os.environ.setdefault(variable, value)
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        self._chat, base = load_chat(name), base_of(name)
        self._numbers = NumberReader(self._chat)
        self._stop = stop_tokens(self._chat, generation_config(base or name))
        self._window = settings.max_model_len or context_window(name)
        self._adapter = LoRARequest("adapter", 1, name) if base else None
        options: dict[str, Any] = settings.model_dump(exclude={"name"}, exclude_none=True)
        options |= {"dtype": _dtype(base or name, settings.dtype, has_adapter=bool(base)), "use_tqdm_on_load": False}
        options |= ending_with_this_process()
        if base:
            rank = adapter_rank(name)
            options |= {"enable_lora": True, "max_lora_rank": next((r for r in _RANKS if r >= rank), rank)}
        # "vllm" keeps the model's own sampling defaults out.
        self._llm = LLM(base or name, generation_config="vllm", max_logprobs=_CANDIDATES, **options)
        self._lock = threading.Lock()

    @override
    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        prompts = [self._chat.prompt(draw.messages) for draw in draws]
        made = self._sample(prompts, [draw.seed for draw in draws], [draw.is_answer for draw in draws], sampling)
        for number, completion in enumerate(made):
            keep(number, completion)

    @override
    def stream(self, request: StreamRequest) -> Iterator[Completion]:
        """Whole answers, for one caller at a time. `vllm serve` streams and batches, as a hosted model."""
        prompt, room = self._chat.prompt_and_room(request, self._window)
        yield from self._sample(
            [prompt], [request.seed], [True], request.sampling.model_copy(update={"max_tokens": room})
        )

    @override
    def score(
        self, conversations: Sequence[list[Message]], texts: Sequence[str], sampling: Sampling
    ) -> list[Completion]:
        prompts, written, completions = list(map(self._chat.prompt, conversations)), [], []
        ways = list(map(self._chat.ways_to_write, conversations, texts))
        every = [prompt + tokens for prompt, own in zip(prompts, ways, strict=True) for tokens in own]
        if self._window and (longest := max(map(len, every))) >= self._window:
            raise TooLongError(f"A prompt and its answer have {longest} tokens, and the model takes {self._window}.")
        outputs = iter(self._generate(every, [{"max_tokens": 1, "prompt_logprobs": _CANDIDATES}] * len(every)))
        for prompt, own in zip(prompts, ways, strict=True):
            scored = [(tokens, next(outputs).prompt_logprobs[len(prompt) :]) for tokens in own]
            tokens, places = max(scored, key=lambda way: sum(at[token].logprob for token, at in zip(*way, strict=True)))
            written.append(tokens)
            completions.append(self._completion(tokens, "stop", places, sampling.temperature))
        return self._with_expected(completions, prompts, written, sampling.temperature)

    @override
    def odds(self, conversations: Sequence[list[Message]], options: Sequence[str], keep: KeepOdds) -> None:
        raise UserError(
            "vLLM lists only its likeliest tokens, so it gives no exact odds. Use engine.name=transformers."
        )

    def _sample(
        self, prompts: Sequence[Tokens], seeds: Sequence[int], are_answers: Sequence[bool], sampling: Sampling
    ) -> list[Completion]:
        shared = sampling.model_dump() | {"stop_token_ids": sorted(self._stop)}
        asked = [
            shared | {"seed": seed, "logprobs": _CANDIDATES if is_answer else None}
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
        def look_ahead(wanted: list[Ahead]) -> list[Candidates]:
            contexts = [prompts[n] + written[n][:place] + self._numbers.spelled(begun) for n, place, begun in wanted]
            done = self._generate(contexts, [{"max_tokens": 1, "logprobs": _CANDIDATES}] * len(contexts))
            return [self._candidates(_tempered(each.outputs[0].logprobs[0], temperature)) for each in done]

        return with_expectations(completions, look_ahead, temperature)

    def _candidates(self, logs: dict[int, float]) -> Candidates:
        return [(self._chat.spelling(token), log) for token, log in logs.items()]

    def _generate(self, prompts: Sequence[Tokens], asked: Sequence[dict[str, Any]]) -> list[Any]:
        from vllm import SamplingParams
        from vllm.exceptions import VLLMValidationError

        requests = [{"prompt_token_ids": prompt} for prompt in prompts]
        try:
            parameters = [SamplingParams(**each) for each in asked]
            with self._lock:
                return list(self._llm.generate(requests, parameters, use_tqdm=False, lora_request=self._adapter))
        except VLLMValidationError as error:
            raise UserError(
                f"vLLM refuses this: {first_line(error)}\nChange that, or set engine.name=transformers."
            ) from error


def _dtype(weights: str, chosen: str | None, *, has_adapter: bool) -> str:
    """Left to itself, vLLM rounds float32 to 16 bits and does not warn."""
    is_full = chosen is None and AutoConfig.from_pretrained(weights).dtype == torch.float32
    dtype = chosen or ("float32" if is_full else "auto")
    if dtype != "float32" or not has_adapter or hardware.device() == "cpu":
        return dtype
    reason, remedy = "On a GPU, vLLM runs an adapter only in 16 bits", "merge it with `rlmf export`"
    if chosen:
        raise UserError(f"{reason}. Set engine.dtype=bfloat16, or {remedy}.")
    logger.warning("%s, so the float32 weights of %s are rounded. To keep them, %s.", reason, weights, remedy)
    return "auto"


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
