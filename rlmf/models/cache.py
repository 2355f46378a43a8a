"""A key-value cache whose rows can split and end without the others being copied."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer

from rlmf.models.logits import has_only_full_attention


def branching_cache(config: Any, rows: int, tokens: int) -> Cache:
    if not has_only_full_attention(config.get_text_config()):
        return DynamicCache(config=config)
    return Cache(layers=[_Layer(rows, tokens) for _ in range(config.get_text_config().num_hidden_layers)])


def copy_of_a_row(cache: Any, row: int, place_t: Tensor) -> Cache:
    """A cache of one row, with only the tokens at these places."""
    copy = DynamicCache()
    for number, layer in enumerate(cache.layers):
        copy.update(layer.keys[row : row + 1, :, place_t], layer.values[row : row + 1, :, place_t], number)
    return copy


def places_for(parent_r: Tensor) -> Tensor:
    """A place for each new row, given their parents in rising order. A first child takes its parent's if it can."""
    stays_r = (parent_r.diff(prepend=parent_r.new_tensor([-1])) > 0) & (parent_r < len(parent_r))
    free_r = torch.ones_like(stays_r)
    free_r[parent_r[stays_r]] = False
    return parent_r.masked_scatter(~stays_r, free_r.nonzero()[:, 0])


class _Layer(DynamicLayer):
    """`keys` and `values` are views of room that is set aside once."""

    def __init__(self, rows: int, tokens: int) -> None:
        super().__init__()
        self._rows, self._tokens = rows, tokens

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if not start:
            self.lazy_initialization(keys, values)
            self._room = [new.new_empty(self._rows, new.size(1), self._tokens, new.size(3)) for new in (keys, values)]
        end = start + keys.size(2)
        for room_rhtd, new in zip(self._room, (keys, values), strict=True):
            room_rhtd[: len(new), :, start:end] = new
        return self._show(len(keys), end)

    def reorder_cache(self, parent_r: Tensor) -> None:
        end = self.get_seq_length()
        moved = (parent_r != torch.arange(len(parent_r), device=parent_r.device)).nonzero()[:, 0]
        for room_rhtd in self._room:
            room_rhtd[moved, :, :end] = room_rhtd[parent_r[moved], :, :end]
        self._show(len(parent_r), end)

    def _show(self, rows: int, end: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (room_rhtd[:rows, :, :end] for room_rhtd in self._room)
        return self.keys, self.values
