"""Many samples of each prompt from a transformers model.

Samples that have drawn the same tokens so far share one row of the batch and of the cache. A row splits where its
samples part, and leaves the batch when they end. Each sample still makes its own independent draws.
"""

import inspect
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer, MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from rlmf.models.attention import has_shared_attention, shared_attention, with_prefix
from rlmf.models.chat import Tokens
from rlmf.models.hardware import without_cudnn_attention
from rlmf.models.logits import Step, has_only_full_attention, next_token_logits, shared_length, steps_of
from rlmf.models.profile import Sampling

_SPARE_TOKENS = 32


def sample(
    model: Any, prompts: Sequence[Tokens], draws_pnt: Tensor, sampling: Sampling, stop: Collection[int]
) -> list[list[Tokens]]:
    """For each of P prompts, N completions of at most T tokens, each with its stop token if it reached one.

    `draws_pnt` holds the uniform random numbers, so that a sample does not depend on what it is batched with.
    """
    with shared_attention(model):
        decoding, per_prompt = Decoding(model, prompts, draws_pnt), draws_pnt.size(1)
        for _ in decoding.passes(sampling, stop):
            pass
    completions = decoding.completions
    return [completions[start : start + per_prompt] for start in range(0, len(completions), per_prompt)]


class Decoding:
    """`sample`, a pass through the model at a time, for a caller with other work to do in between.

    For the samples numbered in `watched`, it keeps each token's `Step`, with the tokens in `also` as candidates.
    """

    def __init__(
        self,
        model: Any,
        prompts: Sequence[Tokens],
        draws_pnt: Tensor,
        watched: Collection[int] = (),
        also: Sequence[int] = (),
    ) -> None:
        self._model, self._prompts, self._draws_st = model, prompts, draws_pnt.flatten(0, 1).to(model.device)
        self._batch = _Batch(model, _Most(len(self._draws_st), max(map(len, prompts)), draws_pnt.size(2)))
        self._row_of: dict[int, int] = {}
        self.completions: list[Tokens] = [[] for _ in self._draws_st]
        self.steps: dict[int, list[Step]] = {number: [] for number in watched}
        self._also = also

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
            self._note(live_s.tolist(), token_s, logits_rv, row_s, sampling.temperature)
            going_s = ~torch.isin(token_s, stops)
            if goes_on:
                self._row_of = dict(zip(live_s.tolist(), row_s.tolist(), strict=True))
                going_s &= going_s.new_tensor(list(map(goes_on, self._row_of)))
            if step + 1 == most_tokens or not going_s.any():
                return
            yield
            live_s = live_s[going_s]
            branches_r2, row_s = torch.stack([row_s, token_s], dim=1)[going_s].unique(dim=0, return_inverse=True)
            place_r = _places_for(branches_r2[:, 0])
            branches_r2, row_s = branches_r2[place_r.argsort()], place_r[row_s]
            logits_rv = self._batch.extend(parent_r=branches_r2[:, 0], token_rt=branches_r2[:, 1:])

    def logits_after(self, number: int, begun: Tokens, instead: Tokens) -> Tensor:
        """The next logits, had `instead` followed this start of a sample's prompt and completion.

        It is for `goes_on` to call, and does not read the prompt again.
        """
        if not self._batch.has_only_full_attention:
            return next_token_logits(self._model, [begun + instead]).distinct_dv
        return self._batch.aside(self._row_of[number], len(begun), instead)

    def _note(self, live: list[int], token_s: Tensor, logits_rv: Tensor, row_s: Tensor, temperature: float) -> None:
        for number, token in zip(live, token_s.tolist(), strict=True):
            self.completions[number].append(token)
        if places := [place for place, number in enumerate(live) if number in self.steps]:
            steps = steps_of(logits_rv[row_s[places]], token_s[places].tolist(), temperature, self._also)
            for place, step in zip(places, steps, strict=True):
                self.steps[live[place]].append(step)


class _Most(NamedTuple):
    """What a batch comes to if all its samples part, and none ends early."""

    rows: int
    prompt_tokens: int
    new_tokens: int


class _Batch:
    """The rows being decoded, with their cache."""

    def __init__(self, model: Any, most: _Most) -> None:
        self._model = model
        self.has_only_full_attention = has_only_full_attention(model.config.get_text_config())
        self._cache: Any = _branching_cache(model.config, most)
        self._mask_rt = torch.ones(1, 0, dtype=torch.long, device=model.device)
        bare = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._cache_keyword = "cache" if "cache" in inspect.signature(bare.forward).parameters else "past_key_values"
        self._options = {"shared_tokens": 0} if has_shared_attention(model) else {}

    def start(self, prompts: Sequence[Tokens], tokens_per_pass: int | None) -> Generator[None, None, Tensor]:
        shared = 0
        # The padding then stands in mid-sequence, where only full attention can ignore it.
        if self.has_only_full_attention:
            shared = min(shared_length(prompts[0], prompt[:-1]) for prompt in prompts)
        else:
            tokens_per_pass = None
        if shared:
            yield from self._read(self._tensor([prompts[0][:shared]]), tokens_per_pass)
        if self._options:
            self._options["shared_tokens"] = shared
            for layer in self._cache.layers:
                layer.shared = shared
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

    @without_cudnn_attention
    def aside(self, row: int, known: int, tokens: Tokens) -> Tensor:
        """The next logits, had these tokens followed the first `known` of a row. The row stays as it is."""
        cache = _copy_of_a_row(self._cache, row, self._mask_rt[row].nonzero()[:known, 0])
        logits_11v: Tensor = self._model(
            input_ids=self._tensor([tokens]),
            position_ids=self._tensor([range(known, known + len(tokens))]),
            use_cache=True,
            logits_to_keep=self._tensor([len(tokens) - 1]),
            **{self._cache_keyword: cache},
        ).logits
        return logits_11v[0]

    @without_cudnn_attention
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
            **self._options,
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


def _branching_cache(config: Any, most: _Most) -> Cache:
    if not has_only_full_attention(config.get_text_config()):
        return DynamicCache(config=config)
    return Cache(layers=[_Layer(most) for _ in range(config.get_text_config().num_hidden_layers)])


def _copy_of_a_row(cache: Any, row: int, place_t: Tensor) -> Cache:
    """A cache of one row, with only the tokens at these places."""
    copy = DynamicCache()
    for number, layer in enumerate(cache.layers):
        keys, values = (with_prefix(each, layer.shared, slice(row, row + 1)) for each in (layer.keys, layer.values))
        copy.update(keys[:, :, place_t], values[:, :, place_t], number)
    return copy


def _places_for(parent_r: Tensor) -> Tensor:
    """A place for each new row, given their parents in rising order. A first child takes its parent's if it can."""
    stays_r = (parent_r.diff(prepend=parent_r.new_tensor([-1])) > 0) & (parent_r < len(parent_r))
    free_r = torch.ones_like(stays_r)
    free_r[parent_r[stays_r]] = False
    return parent_r.masked_scatter(~stays_r, free_r.nonzero()[:, 0])


class _Layer(DynamicLayer):
    """Its rows split and end without the others being copied: `keys` and `values` are views of a larger room."""

    def __init__(self, most: _Most) -> None:
        super().__init__()
        self._most = most
        self.shared = 0
        """How many of the first tokens only row 0 holds, for all rows."""

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if not start:
            self.lazy_initialization(keys, values)
            self._room = [new.new_empty(len(new), new.size(1), 0, new.size(3)) for new in (keys, values)]
        end = start + keys.size(2)
        self._make_room(len(keys), end)
        for room_rhtd, new in zip(self._room, (keys, values), strict=True):
            room_rhtd[: len(new), :, start:end] = new
        return self._show(len(keys), end)

    def reorder_cache(self, parent_r: Tensor) -> None:
        own = slice(self.shared, self.get_seq_length())
        self._make_room(len(parent_r), own.stop)
        moved = (parent_r != torch.arange(len(parent_r), device=parent_r.device)).nonzero()[:, 0]
        for room_rhtd in self._room:
            room_rhtd[moved, :, own] = room_rhtd[parent_r[moved], :, own]
        self._show(len(parent_r), own.stop)

    def _make_room(self, rows: int, end: int) -> None:
        """When it is full: for twice the rows, and twice the new tokens, so that it is seldom copied."""
        if rows <= self._room[0].size(0) and end <= self._room[0].size(2):
            return
        most, known = self._most, self.get_seq_length()
        tokens = most.prompt_tokens + min(most.new_tokens, max(_SPARE_TOKENS, 2 * (end - most.prompt_tokens)))
        for number, old_rhtd in enumerate(self._room):
            room_rhtd = old_rhtd.new_empty(min(most.rows, 2 * rows), old_rhtd.size(1), tokens, old_rhtd.size(3))
            if known:
                room_rhtd[0, :, : self.shared] = old_rhtd[0, :, : self.shared]
                room_rhtd[: len(self.keys), :, self.shared : known] = old_rhtd[: len(self.keys), :, self.shared : known]
            self._room[number] = room_rhtd

    def _show(self, rows: int, end: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (room_rhtd[:rows, :, :end] for room_rhtd in self._room)
        return self.keys, self.values
