"""Many samples of each prompt from a transformers model.

Samples that have drawn the same tokens so far share one row of the batch and of the cache. A row splits where its
samples part, and leaves the batch when they end. Each sample still makes its own independent draws.
"""

import inspect
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from rlmf.models.cache import branching_cache, copy_of_a_row, places_for
from rlmf.models.chat import Tokens
from rlmf.models.logits import Logits, has_only_full_attention, next_token_logits, shared_length
from rlmf.models.profile import Sampling


def sample(
    model: Any, prompts: Sequence[Tokens], draws_pnt: Tensor, sampling: Sampling, stop: Collection[int]
) -> list[list[Tokens]]:
    """For each of P prompts, N completions of at most T tokens, each with its stop token if it reached one.

    `draws_pnt` holds the uniform random numbers, so that a sample does not depend on what it is batched with.
    """
    decoding, per_prompt = Decoding(model, prompts, draws_pnt), draws_pnt.size(1)
    for _ in decoding.passes(sampling, stop):
        pass
    completions = decoding.completions
    return [completions[start : start + per_prompt] for start in range(0, len(completions), per_prompt)]


class Decoding:
    """`sample`, a pass through the model at a time, for a caller with other work to do in between."""

    def __init__(self, model: Any, prompts: Sequence[Tokens], draws_pnt: Tensor) -> None:
        self._model, self._prompts, self._draws_st = model, prompts, draws_pnt.flatten(0, 1).to(model.device)
        self._batch = _Batch(model, rows=len(self._draws_st), tokens=max(map(len, prompts)) + draws_pnt.size(2))
        self._row_of: dict[int, int] = {}
        self.completions: list[Tokens] = [[] for _ in self._draws_st]

    @torch.inference_mode()
    def passes(
        self,
        sampling: Sampling,
        stop: Collection[int],
        goes_on: Callable[[int], bool] | None = None,
        tokens_per_pass: int | None = None,
    ) -> Iterator[None]:
        """`goes_on` is given each sample's number after every token, and may end it.

        `tokens_per_pass` has the prompts read in parts, if the model has only full attention.
        """
        samples, most_tokens = self._draws_st.shape
        stops = torch.tensor(list(stop), device=self._model.device)
        live_s = torch.arange(samples, device=self._model.device)
        row_s = live_s // (samples // len(self._prompts))

        logits_rv = yield from self._batch.start(self._prompts, tokens_per_pass)
        for step in range(most_tokens):
            token_s = _draw(_probabilities(logits_rv, sampling), row_s, self._draws_st[live_s, step])
            for number, token in zip(live_s.tolist(), token_s.tolist(), strict=True):
                self.completions[number].append(token)
            going_s = ~torch.isin(token_s, stops)
            if goes_on:
                self._row_of = dict(zip(live_s.tolist(), row_s.tolist(), strict=True))
                going_s &= going_s.new_tensor(list(map(goes_on, self._row_of)))
            if step + 1 == most_tokens or not going_s.any():
                return
            yield
            live_s = live_s[going_s]
            branches_r2, row_s = torch.stack([row_s, token_s], dim=1)[going_s].unique(dim=0, return_inverse=True)
            place_r = places_for(branches_r2[:, 0])
            branches_r2, row_s = branches_r2[place_r.argsort()], place_r[row_s]
            logits_rv = self._batch.extend(parent_r=branches_r2[:, 0], token_rt=branches_r2[:, 1:])

    def logits_after(self, number: int, contexts: Sequence[Tokens]) -> Logits:
        """`next_token_logits` without reading the prompt again, for `goes_on` to call.

        The first context is a start of the sample's prompt and completion, and each other extends the one before it.
        """
        if not self._batch.has_only_full_attention:
            return next_token_logits(self._model, contexts)
        known = len(contexts[0]) - 1
        ends = [len(context) - 1 - known for context in contexts]
        logits_cv = self._batch.aside(self._row_of[number], known, contexts[-1][known:], ends)
        return Logits(logits_cv, torch.arange(len(contexts), device=logits_cv.device))


class _Batch:
    """The rows being decoded, with their cache."""

    def __init__(self, model: Any, rows: int, tokens: int) -> None:
        self._model = model
        self.has_only_full_attention = has_only_full_attention(model.config.get_text_config())
        self._cache = branching_cache(model.config, rows, tokens)
        self._mask_rt = torch.ones(1, 0, dtype=torch.long, device=model.device)
        bare = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._cache_keyword = "cache" if "cache" in inspect.signature(bare.forward).parameters else "past_key_values"

    def start(self, prompts: Sequence[Tokens], tokens_per_pass: int | None) -> Generator[None, None, Tensor]:
        shared = 0
        # The padding then stands in mid-sequence, where only full attention can ignore it.
        if self.has_only_full_attention:
            shared = min(shared_length(prompts[0], prompt[:-1]) for prompt in prompts)
        else:
            tokens_per_pass = None
        if shared:
            yield from self._read(self._tensor([prompts[0][:shared]]), tokens_per_pass)
        width = max(map(len, prompts))
        token_rt = self._tensor([[-1] * (width - len(prompt)) + prompt[shared:] for prompt in prompts])
        return (yield from self._read(token_rt, tokens_per_pass))

    def _read(self, token_rt: Tensor, tokens_per_pass: int | None) -> Generator[None, None, Tensor]:
        """Branch the one row there is into rows that go on with these tokens."""
        rows, width = token_rt.shape
        parent_r = self._tensor([0] * rows)
        for part_rt in token_rt.split(max(1, tokens_per_pass // rows) if tokens_per_pass else width, dim=1):
            logits_rv = self.extend(parent_r, part_rt)
            parent_r = self._tensor(range(rows))
            yield
        return logits_rv

    def aside(self, row: int, known: int, tokens: Tokens, ends: Sequence[int]) -> Tensor:
        """The logits at `ends`, had these tokens followed the first `known` of a row. The row stays as it is."""
        cache = copy_of_a_row(self._cache, row, self._mask_rt[row].nonzero()[:known, 0])
        logits_1ev: Tensor = self._model(
            input_ids=self._tensor([tokens]),
            position_ids=self._tensor([range(known, known + len(tokens))]),
            use_cache=True,
            logits_to_keep=self._tensor(ends),
            **{self._cache_keyword: cache},
        ).logits
        return logits_1ev[0]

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
