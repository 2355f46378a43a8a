"""DeBERTa-v3's forward pass for a CPU, on pairs that lie end to end with no padding.

No step mixes two pairs, so a pair's verdict does not depend on its batch. Shapes: t tokens of the batch, b pairs of one
length n, h heads of width d, w the model's width, r places of a key relative to its query, from the furthest before it.
"""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import torch
from torch import Tensor

from judge_server.linear import linear


def is_deberta_v3(config: Any) -> bool:
    """Whether the model is built as that family is, which is all that `PackedDeberta` computes."""
    return (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and sorted(config.pos_att_type or []) == ["c2p", "p2c"]
        and not (config.position_biased_input or config.type_vocab_size or getattr(config, "conv_kernel_size", 0))
    )


class PackedDeberta:
    """Gives the logits of transformers' model, whose weights it is made from."""

    @torch.inference_mode()
    def __init__(self, model: Any, precision: str, window: int) -> None:
        encoder = model.base_model.encoder
        self._embeddings, self._head = model.base_model.embeddings, torch.nn.Sequential(model.pooler, model.classifier)
        table, buckets_nn = encoder.get_rel_embedding(), encoder.get_rel_pos(torch.empty(window, 0))[0]
        # Far distances share a row of the table. Here each has its own, so that scores need no gathering.
        buckets_r = torch.cat([buckets_nn[1:, 0].flip(0), buckets_nn[0]])
        positions_rw = table[(buckets_r + len(table) // 2).clamp(0, len(table) - 1)]
        self._layers = [_Layer(layer, positions_rw, precision) for layer in encoder.layer]

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[list[int]]) -> Tensor:
        """A row of logits for each pair's token ids. Neighbours of one length share their attention's calls."""
        lengths = torch.tensor(list(map(len, pairs)))
        runs = [(len(list(same)), length) for length, same in groupby(map(len, pairs))]
        state_tw = self._embeddings(torch.tensor([*chain(*pairs)])[:, None])[:, 0]
        for layer in self._layers:
            # Only a pair's first token is classified, so the last layer need not finish the others.
            kept = lengths.cumsum(0) - lengths if layer is self._layers[-1] else slice(None)
            state_tw = layer.finish(layer.attend(state_tw, runs)[kept], state_tw[kept])
        return self._head(state_tw[:, None])


class _Layer:
    def __init__(self, layer: Any, positions_rw: Tensor, precision: str) -> None:
        attention, after = layer.attention.self, layer.attention.output
        self._heads = attention.num_attention_heads
        # Three terms make a score, and each is scaled alike.
        self._scale = (3 * attention.attention_head_size) ** -0.5
        projections = attention.query_proj, attention.key_proj, attention.value_proj
        # They do not depend on the text, though transformers projects them anew for each batch.
        self._position_queries_hdr, self._position_keys_hdr = (
            (each(rows_rw) * self._scale).unflatten(1, (self._heads, -1)).permute(1, 2, 0).contiguous()
            for each, rows_rw in ((attention.query_proj, positions_rw.flip(0)), (attention.key_proj, positions_rw))
        )
        self._project = linear(
            torch.cat([each.weight for each in projections]), torch.cat([each.bias for each in projections]), precision
        )
        self._merge, self._widen, self._narrow = (
            linear(each.dense.weight, each.dense.bias, precision) for each in (after, layer.intermediate, layer.output)
        )
        self._first_norm, self._second_norm = after.LayerNorm, layer.output.LayerNorm
        self._activation = layer.intermediate.intermediate_act_fn

    def attend(self, state_tw: Tensor, runs: Sequence[tuple[int, int]]) -> Tensor:
        """Each run is a count of pairs, and their length."""
        parts = self._project(state_tw).split([count * length for count, length in runs])
        return torch.cat([self._attend(part, *run) for part, run in zip(parts, runs, strict=True)])

    def _attend(self, projected: Tensor, count: int, length: int) -> Tensor:
        query, key, value = projected.view(count, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        bias_bhnn = _by_position(query, self._position_keys_hdr) + _by_position(key, self._position_queries_hdr).mT
        mixed_bhnd = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias_bhnn, scale=self._scale)
        return mixed_bhnd.transpose(1, 2).reshape(count * length, -1)

    def finish(self, attended_tw: Tensor, state_tw: Tensor) -> Tensor:
        """All that follows attention, in which no token sees another."""
        state_tw = self._first_norm(self._merge(attended_tw).add_(state_tw))
        return self._second_norm(self._narrow(self._activation(self._widen(state_tw))).add_(state_tw))


def _by_position(tokens_bhnd: Tensor, positions_hdr: Tensor) -> Tensor:
    """Each token's score for where each token of its pair stands, seen from itself."""
    count, heads, length, _ = tokens_bhnd.shape
    here, reach = positions_hdr.size(2) // 2, 2 * length - 1
    scores = tokens_bhnd.transpose(0, 1).flatten(1, 2) @ positions_hdr[..., here - length + 1 : here + length]
    # Each token's row starts one place further back than that of the token before it.
    strides = length * reach, count * length * reach, reach - 1, 1
    return scores.as_strided((count, heads, length, length), strides, length - 1)
