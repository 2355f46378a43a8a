"""Attention for decoding on a CPU, where many rows begin with the same tokens.

What they share lies in the cache's first row alone, so it is never copied and is read once for all of them. torch's
own kernel also pays for each row and head apart, which for one new token in bf16 costs more than the rest of the model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from rlmf.models.logits import can_pack

_NAME = "rlmf_shared_prefix"


def use_shared_attention(model: Any) -> None:
    """Where the model suits it. A pass that gives no `shared_tokens` gets the usual attention."""
    if can_pack(model):
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.config._attn_implementation = _NAME


@contextmanager
def shared_attention(model: Any) -> Iterator[None]:
    """For a model that is being trained with another."""
    before = model.config._attn_implementation
    use_shared_attention(model)
    try:
        yield
    finally:
        if has_shared_attention(model):
            model.config._attn_implementation = before


def has_shared_attention(model: Any) -> bool:
    """Whether its forward pass takes `shared_tokens`."""
    return bool(model.config._attn_implementation == _NAME)


def with_prefix(states_rhtd: Tensor, shared: int, rows: slice = slice(None)) -> Tensor:
    """These rows' keys or values, each with its own copy of the shared ones."""
    own_rhtd = states_rhtd[rows, :, shared:]
    return torch.cat([states_rhtd[:1, :, :shared].expand(len(own_rhtd), -1, -1, -1), own_rhtd], dim=2)


def _attend(
    module: Any,
    query: Tensor,
    key_rhtd: Tensor,
    value_rhtd: Tensor,
    mask: Tensor | None,
    shared_tokens: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """H heads of keys and values each serve G heads of queries."""
    if shared_tokens is None or query.size(2) > 1:
        if shared_tokens:
            key_rhtd, value_rhtd = with_prefix(key_rhtd, shared_tokens), with_prefix(value_rhtd, shared_tokens)
        return sdpa_attention_forward(module, query, key_rhtd, value_rhtd, mask, **options)[0], None
    shared, own = slice(shared_tokens), slice(shared_tokens, None)
    query_rhgd = query.reshape(*key_rhtd.shape[:2], -1, query.size(3)).float() * options["scaling"]
    of_shared_rhgs = torch.einsum("rhgd,hsd->rhgs", query_rhgd, key_rhtd[0, :, shared].float())
    of_own_rhgt = query_rhgd @ key_rhtd[:, :, own].float().mT
    if mask is not None:
        of_own_rhgt.masked_fill_(~mask[..., own], -torch.inf)
    weight_rhgt = torch.cat([of_shared_rhgs, of_own_rhgt], dim=-1).softmax(-1)
    mixed_rhgd = torch.einsum("rhgs,hsd->rhgd", weight_rhgt[..., shared], value_rhtd[0, :, shared].float())
    mixed_rhgd = mixed_rhgd + weight_rhgt[..., own] @ value_rhtd[:, :, own].float()
    return mixed_rhgd.reshape(len(query), 1, query.size(1), -1).to(query.dtype), None
