"""vLLM has no CPU build. This has the shape of its offline interface, with transformers behind it."""

from types import SimpleNamespace

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

ASKED = []
SamplingParams = dict


class LLM:
    def __init__(self, model, generation_config, max_logprobs, gpu_memory_utilization, **lora):
        assert lora.get("max_lora_rank", 16) in (8, 16, 32, 64)
        self._name, self._max_logprobs, self._takes_lora = model, max_logprobs, lora.get("enable_lora")

    def generate(self, prompts, sampling_params, use_tqdm, lora_request):
        model = AutoModelForCausalLM.from_pretrained(self._name)
        if lora_request and self._takes_lora:
            model = PeftModel.from_pretrained(model, lora_request.lora_path)
        each = sampling_params if isinstance(sampling_params, list) else [sampling_params] * len(prompts)
        ASKED.extend(each)
        return [
            self._greedy(model, prompt["prompt_token_ids"], asked) for prompt, asked in zip(prompts, each, strict=True)
        ]

    @torch.no_grad()
    def _greedy(self, model, prompt, asked):
        def listed(tokens, count, own=None):
            assert count <= self._max_logprobs
            logs = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)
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
