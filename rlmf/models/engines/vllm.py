"""Sampling with vLLM, in this process."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

from rlmf.models.chat import Tokens
from rlmf.models.engine import Completion, Draw, EngineSettings, Keep
from rlmf.models.expectation import expected_number
from rlmf.models.loading import adapter_rank, base_of, generation_config, load_chat, stop_tokens
from rlmf.models.numbers import NumberReader, confidence_prefixes
from rlmf.models.profile import Sampling

_CANDIDATES = 100
# The only ranks that vLLM builds kernels for.
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


class VllmEngine:
    def __init__(self, name: str, settings: EngineSettings) -> None:
        self._chat, base = load_chat(name), base_of(name)
        self._numbers = NumberReader(self._chat)
        self._stop = stop_tokens(self._chat, generation_config(base or name))
        self._adapter = LoRARequest("adapter", 1, name) if base else None
        options: dict[str, Any] = settings.model_dump(exclude={"name"}, exclude_none=True)
        if base:
            rank = adapter_rank(name)
            options |= {"enable_lora": True, "max_lora_rank": next((r for r in _RANKS if r >= rank), rank)}
        # "vllm" keeps the model's own sampling defaults out.
        self._llm = LLM(base or name, generation_config="vllm", max_logprobs=_CANDIDATES, **options)

    def complete(self, draws: Sequence[Draw], sampling: Sampling, keep: Keep) -> None:
        prompts = [self._chat.prompt(draw.messages) for draw in draws]
        shared = sampling.model_dump() | {"stop_token_ids": sorted(self._stop)}
        outputs = self._generate(prompts, [SamplingParams(seed=draw.seed, **shared) for draw in draws])
        answers = [[token for token in output.token_ids if token not in self._stop] for output in outputs]
        prefixes = [
            confidence_prefixes(self._chat, prompt, tokens) if draw.read_numbers else []
            for draw, prompt, tokens in zip(draws, prompts, answers, strict=True)
        ]
        values = iter(self._expected([prefix for each in prefixes for prefix in each]))
        for number, (output, tokens) in enumerate(zip(outputs, answers, strict=True)):
            read = [value for value in islice(values, len(prefixes[number])) if value is not None]
            expected = read if draws[number].read_numbers and len(read) == len(prefixes[number]) else None
            keep(number, Completion(self._chat.decode(tokens), output.finish_reason == "length", expected))

    def _expected(self, prefixes: Sequence[Tokens]) -> list[float | None]:
        if not prefixes:
            return []
        outputs = self._generate(self._numbers.contexts(prefixes), SamplingParams(max_tokens=1, logprobs=_CANDIDATES))
        candidates = [
            [(self._chat.decode([token]), each.logprob) for token, each in output.logprobs[0].items()]
            for output in outputs
        ]
        return list(map(expected_number, candidates[0::2], candidates[1::2]))

    def _generate(self, prompts: Sequence[Tokens], parameters: Any) -> list[Any]:
        requests = [{"prompt_token_ids": prompt} for prompt in prompts]
        done = self._llm.generate(requests, parameters, use_tqdm=False, lora_request=self._adapter)
        return [each.outputs[0] for each in done]
