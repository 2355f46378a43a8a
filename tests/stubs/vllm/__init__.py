"""vLLM's offline interface, with transformers behind it. It is greedy, and refuses what vLLM refuses."""

from pydoc import locate
from types import SimpleNamespace

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM

from tests.vllm_refusals import sampling_faults
from vllm.exceptions import VLLMValidationError

ASKED, STARTED = [], []
_FIELDS = {"n", "temperature", "top_p", "top_k", "min_p", "seed", "max_tokens", "stop", "stop_token_ids"}


class SamplingParams(dict):
    def __init__(self, **fields):
        if unknown := fields.keys() - _FIELDS - {"logprobs", "prompt_logprobs"}:
            raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}")
        super().__init__(fields)
        self.check(most_listed=float("inf"))

    def check(self, most_listed):
        for fault in sampling_faults(self, most_listed):
            raise VLLMValidationError(fault)


class LLM:
    def __init__(
        self,
        model,
        *,
        generation_config,
        gpu_memory_utilization,
        use_tqdm_on_load,
        worker_extension_cls,
        dtype="auto",
        max_logprobs=20,
        max_model_len=None,
        enable_lora=False,
        max_lora_rank=16,
    ):
        assert max_lora_rank in (8, 16, 32, 64)
        assert locate(worker_extension_cls)
        config = AutoConfig.from_pretrained(model)
        self.dtype = dtype if dtype != "auto" else "float16" if config.dtype == torch.float16 else "bfloat16"
        self._name, self._max_logprobs, self._takes_lora = model, max_logprobs, enable_lora
        self._window = max_model_len or config.max_position_embeddings
        STARTED.append(self)

    def generate(self, prompts, sampling_params, use_tqdm, lora_request):
        for asked in sampling_params:
            asked.check(self._max_logprobs)
        if any(len(prompt["prompt_token_ids"]) >= self._window for prompt in prompts):
            raise VLLMValidationError(f"This model's maximum context length is {self._window} tokens.")
        model = AutoModelForCausalLM.from_pretrained(self._name, dtype=self.dtype)
        if lora_request and self._takes_lora:
            model = PeftModel.from_pretrained(model, lora_request.lora_path)
        ASKED.extend(sampling_params)
        return [
            self._greedy(model, prompt["prompt_token_ids"], asked)
            for prompt, asked in zip(prompts, sampling_params, strict=True)
        ]

    @torch.no_grad()
    def _greedy(self, model, prompt, asked):
        def listed(tokens, count, own=None):
            logs = model(torch.tensor([tokens])).logits[0, -1].float().log_softmax(-1)
            first = [] if own is None else [own]
            return {t: SimpleNamespace(logprob=float(logs[t])) for t in first + logs.topk(count).indices.tolist()}

        output = SimpleNamespace(token_ids=[], logprobs=[], finish_reason="length")
        while len(output.token_ids) < asked["max_tokens"] and output.finish_reason == "length":
            output.logprobs.append(listed(prompt + output.token_ids, asked.get("logprobs") or 1))
            output.token_ids.append(next(iter(output.logprobs[-1])))
            if output.token_ids[-1] in asked.get("stop_token_ids", []):
                output.finish_reason = "stop"
        if asked.get("logprobs") is None:
            output.logprobs = None
        count = asked.get("prompt_logprobs")
        of_prompt = count and [None, *(listed(prompt[:n], count, prompt[n]) for n in range(1, len(prompt)))]
        return SimpleNamespace(outputs=[output], prompt_logprobs=of_prompt)
