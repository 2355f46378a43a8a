"""Many samples of each prompt from a transformers model.

Samples that have drawn the same tokens so far share one row of the batch and of the cache. A row splits where its
samples part, and leaves the batch when they end. Each sample still makes its own independent draws.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from rlmf.models.cache import branching_cache, places_for
from rlmf.models.chat import Tokens
from rlmf.models.logits import has_only_full_attention, shared_length
from rlmf.models.profile import Sampling


@torch.inference_mode()
def sample(
    model: Any,
    prompts: Sequence[Tokens],
    draws_pnt: Tensor,
    sampling: Sampling,
    stop: Collection[int],
    goes_on: Callable[[int, Tokens], bool] | None = None,
) -> list[list[Tokens]]:
    """For each of P prompts, N completions of at most T tokens, each with its stop token if it reached one.

    `draws_pnt` holds the uniform random numbers, so that a sample does not depend on what it is batched with.
    `goes_on` is shown each sample, by its number, after every token, and may end it.
    """
    _, per_prompt, most_tokens = draws_pnt.shape
    draws_st = draws_pnt.flatten(0, 1).to(model.device)
    completions: list[Tokens] = [[] for _ in draws_st]
    stops = torch.tensor(list(stop), device=model.device)
    live_s = torch.arange(len(draws_st), device=model.device)
    row_s = live_s // per_prompt

    batch = _Batch(model, rows=len(draws_st), tokens=max(map(len, prompts)) + most_tokens)
    logits_rv = batch.start(prompts)
    for step in range(most_tokens):
        token_s = _draw(_probabilities(logits_rv, sampling), row_s, draws_st[live_s, step])
        for index, token in zip(live_s.tolist(), token_s.tolist(), strict=True):
            completions[index].append(token)
        going_s = ~torch.isin(token_s, stops)
        if goes_on:
            going_s &= going_s.new_tensor([goes_on(index, completions[index]) for index in live_s.tolist()])
        if step + 1 == most_tokens or not going_s.any():
            break
        live_s = live_s[going_s]
        branches_r2, row_s = torch.stack([row_s, token_s], dim=1)[going_s].unique(dim=0, return_inverse=True)
        place_r = places_for(branches_r2[:, 0])
        branches_r2, row_s = branches_r2[place_r.argsort()], place_r[row_s]
        logits_rv = batch.extend(parent_r=branches_r2[:, 0], token_rt=branches_r2[:, 1:])
    return [completions[start : start + per_prompt] for start in range(0, len(completions), per_prompt)]


class _Batch:
    """The rows being decoded, with their cache."""

    def __init__(self, model: Any, rows: int, tokens: int) -> None:
        self._model = model
        self._cache = branching_cache(model.config, rows, tokens)
        self._mask_rt = torch.ones(1, 0, dtype=torch.long, device=model.device)
        bare = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._cache_keyword = "cache" if "cache" in inspect.signature(bare.forward).parameters else "past_key_values"

    def start(self, prompts: Sequence[Tokens]) -> Tensor:
        shared = 0
        # The padding then stands in mid-sequence, where only full attention can ignore it.
        if has_only_full_attention(self._model.config.get_text_config()):
            shared = min(shared_length(prompts[0], prompt[:-1]) for prompt in prompts)
        if shared:
            self.extend(self._tensor([0]), self._tensor([prompts[0][:shared]]))
        width = max(map(len, prompts))
        token_rt = self._tensor([[-1] * (width - len(prompt)) + prompt[shared:] for prompt in prompts])
        return self.extend(self._tensor([0] * len(prompts)), token_rt)

    def extend(self, parent_r: Tensor, token_rt: Tensor) -> Tensor:
        """Make each row a copy of its parent, feed it tokens (-1 is padding), and return its next logits."""
        if self._mask_rt.size(1) and parent_r.tolist() != list(range(len(self._mask_rt))):
            self._cache.reorder_cache(parent_r)
        self._mask_rt = torch.cat([self._mask_rt[parent_r], (token_rt >= 0).long()], dim=1)
        output = self._model(
            input_ids=token_rt.clamp(min=0),
            attention_mask=self._mask_rt,
            position_ids=(self._mask_rt.cumsum(1) - 1).clamp(min=0)[:, -token_rt.size(1) :],
            use_cache=True,
            # An index, unlike a count, leaves the hidden states contiguous, which a CPU multiplies far faster.
            logits_to_keep=self._tensor([token_rt.size(1) - 1]),
            **{self._cache_keyword: self._cache},
        )
        logits_rv: Tensor = output.logits[:, -1]
        return logits_rv

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self._model.device)


def _probabilities(logits_rv: Tensor, sampling: Sampling) -> Tensor:
    scores_rv = logits_rv.float() / sampling.temperature
    filters: list[Any] = [
        TopKLogitsWarper(sampling.top_k) if sampling.top_k else None,
        TopPLogitsWarper(sampling.top_p) if sampling.top_p < 1 else None,
        MinPLogitsWarper(sampling.min_p) if sampling.min_p else None,
    ]
    for keep_the_likely in filter(None, filters):
        scores_rv = keep_the_likely(None, scores_rv)
    return scores_rv.softmax(-1)


def _draw(probability_rv: Tensor, row_s: Tensor, uniform_s: Tensor) -> Tensor:
    """Invert each row's distribution at its samples' random numbers. `row_s` may be in any order."""
    cumulative_rv = probability_rv.cumsum(-1)
    order_s = row_s.argsort()
    place_s = torch.empty_like(row_s)
    place_s[order_s] = torch.arange(len(row_s), device=row_s.device) - torch.searchsorted(
        row_s[order_s], row_s[order_s]
    )
    target_rn = cumulative_rv.new_zeros(len(cumulative_rv), int(place_s.max()) + 1)
    target_rn[row_s, place_s] = (1 - uniform_s) * cumulative_rv[row_s, -1]
    return torch.searchsorted(cumulative_rv, target_rn)[row_s, place_s].clamp(max=cumulative_rv.size(1) - 1)
