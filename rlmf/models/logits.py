"""The next-token logits or the hidden states after many contexts, paying once for what they have in common.

Answers to one question share its prompt, and often their first words. On a CPU such contexts are packed into one
sequence as a tree, in which each token attends only to its ancestors. Elsewhere they form an ordinary padded batch.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlmf.models.chat import Tokens
from rlmf.models.engine import LISTED
from rlmf.transport.faults import TooLongError

# Attention costs the square of a tree's size, and past this it outweighs what sharing saves.
_TOKENS_PER_TREE = 320
# These take their positions from `position_ids` alone, and mix tokens only through attention.
_PACKABLE = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
_PACKED, _PADDED = 128, 32
_MOST_PADDED_TOKENS = 16384

_Paths = dict[tuple[int, ...], tuple[int, list[int]]]
"""For each context: the number of its tree, and where its tokens lie in that."""


@dataclass(frozen=True)
class Logits:
    """Of C contexts, of which D are distinct."""

    distinct_dv: Tensor
    row_c: Tensor

    def __getitem__(self, contexts: slice) -> "Logits":
        return Logits(self.distinct_dv, self.row_c[contexts])

    def of(self, tokens: Tokens) -> Tensor:
        """Each context's logits for the same few tokens."""
        return self.distinct_dv[:, tokens][self.row_c].float()

    def log_probability(self, token_c: Tensor) -> Tensor:
        """Of one token after each context, at a temperature of 1."""
        return self.distinct_dv.float().log_softmax(-1)[self.row_c, token_c]


class Step(NamedTuple):
    """A token's log-probability, and those of K candidates for its place. The first `LISTED` are the likeliest."""

    logprob: float
    token_k: Tensor
    logprob_k: Tensor


def steps_of(logits_nv: Tensor, tokens: Tokens, temperature: float, also: Sequence[int]) -> list[Step]:
    """At the temperature, and before top-k and its like, which would give a text that they exclude no probability."""
    log_nv = (logits_nv.float() / temperature).log_softmax(-1)
    top_nk = log_nv.topk(min(LISTED, log_nv.size(1))).indices
    token_nk = torch.cat([top_nk, top_nk.new_tensor(also).expand(len(top_nk), -1)], dim=1)
    own = log_nv[range(len(tokens)), tokens].tolist()
    return list(map(Step, own, token_nk.cpu(), log_nv.gather(1, token_nk).cpu()))


@dataclass
class _Tree:
    """Tokens in depth-first order. A tree with no branch is a plain sequence."""

    tokens: Tokens = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """Where its contexts end."""


def next_token_logits(model: Any, contexts: Sequence[Tokens]) -> Logits:
    """The logits that follow each whole context."""
    return logits_at(model, contexts, [[-1]] * len(contexts))


def logits_at(model: Any, sequences: Sequence[Tokens], places: Sequence[Iterable[int]]) -> Logits:
    """The logits that follow the given places of each sequence, end to end. No others are computed."""
    trees, row_c = _planted(model, sequences, places)
    parts = [_run_tree(model, tree) for tree in trees] if can_pack(model) else [_run_padded(model, trees)]
    return Logits(torch.cat(parts) if len(parts) > 1 else parts[0], row_c)


def tokens_run(model: Any, sequences: Sequence[Tokens]) -> int:
    """How many tokens `logits_at` would put through the model, padding included."""
    sizes = [len(tree.tokens) for tree in _planted(model, sequences, [()] * len(sequences))[0]]
    return sum(sizes) if can_pack(model) else len(sizes) * max(sizes)


def hidden_states(
    model: Any, sequences: Sequence[Tokens], places: Sequence[Iterable[int]], layer: int | None = None
) -> Tensor:
    """What the first `layer` layers make of the given places of each sequence, end to end. No later layer is run.

    With no `layer`, what the output layer is given there.
    """
    if layer is None:
        # With that layer passing its input on, the route that shares prefixes gives states in place of logits.
        with model.get_output_embeddings().register_forward_hook(lambda _layer, inputs, _output: inputs[0]):
            states = logits_at(model, sequences, places)
        return states.distinct_dv[states.row_c].float()
    trees, row_c = _planted(model, sequences, places)
    passes = ((_as_a_tree(model, tree), tree.ends) for tree in trees) if can_pack(model) else [_padded(model, trees)]
    last = layers_of(model)[layer - 1]
    return torch.cat([_output_of(last, model, inputs).flatten(0, -2)[ends] for inputs, ends in passes])[row_c].float()


def inputs_at(
    model: Any, modules: Sequence[nn.Module], sequences: Sequence[Tokens], places: Sequence[Iterable[int]]
) -> list[Tensor]:
    """What each module of the decoder is given at these places of each sequence, end to end."""
    trees, row_c = _planted(model, sequences, places)
    rows = max(1, _MOST_PADDED_TOKENS // max(len(tree.tokens) for tree in trees))
    padded = (_padded(model, trees[start : start + rows]) for start in range(0, len(trees), rows))
    passes = ((_as_a_tree(model, tree), tree.ends) for tree in trees) if can_pack(model) else padded
    given: dict[nn.Module, Tensor] = {}
    found = []
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(lambda own, inputs: given.update({own: inputs[0]})))
        for inputs, ends in passes:
            model.get_decoder()(**inputs, use_cache=False)
            found.append([given[module].flatten(0, -2)[ends] for module in modules])
    return [torch.cat(each)[row_c] for each in zip(*found, strict=True)]


def layers_of(model: Any) -> nn.ModuleList:
    """The longest list of modules in its decoder, but for any within a layer, such as a list of experts."""
    lists = {name: each for name, each in model.get_decoder().named_modules() if isinstance(each, nn.ModuleList)}
    outer = (each for name, each in lists.items() if not any(part.isdigit() for part in name.split(".")))
    return max(outer, key=len)


def batches(model: Any, contexts: Sequence[Tokens]) -> Iterator[list[int]]:
    """The contexts' numbers, with those together that share the most, or that need the least padding."""
    window = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    longest = max(map(len, contexts), default=0)
    if window and longest > window:
        raise TooLongError(
            f"A prompt has {longest} tokens, and the model takes {window}. Use fewer shots or shorter passages."
        )
    packs = can_pack(model)
    order = sorted(range(len(contexts)), key=lambda n: contexts[n] if packs else [len(contexts[n])])
    size = _PACKED if packs else _PADDED
    return (order[start : start + size] for start in range(0, len(order), size))


def can_pack(model: Any) -> bool:
    """Whether its contexts may be run as trees: on a CPU, in one process, for a family that is known to allow it."""
    # Processes must make the same number of forward passes, and the number of trees varies.
    if torch.distributed.is_initialized() or next(model.parameters()).device.type != "cpu":
        return False
    return model.config.model_type in _PACKABLE and has_only_full_attention(model.config)


def has_only_full_attention(config: Any) -> bool:
    """Whether every layer sees all earlier tokens, with no sliding window and no recurrent state."""
    if kinds := getattr(config, "layer_types", None):
        return set(kinds) == {"full_attention"}
    return getattr(config, "sliding_window", None) is None


def shared_length(left: Sequence[int], right: Sequence[int]) -> int:
    """How many tokens both begin with."""
    differing = (place for place, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differing, min(len(left), len(right)))


def _trees(falling: Sequence[tuple[int, ...]], most_tokens: int) -> tuple[list[_Tree], _Paths]:
    """In falling order, a context has the most in common with the one before it."""
    trees: list[_Tree] = []
    paths: _Paths = {}
    previous: tuple[int, ...] = ()
    path: list[int] = []
    for context in falling:
        shared = shared_length(previous, context)
        added = len(context) - shared
        # A long shared passage raises the limit, since a new tree would have to repeat it.
        if not trees or (added and (not most_tokens or len(trees[-1].tokens) + added > most_tokens + shared)):
            trees.append(_Tree())
            shared = 0
        tree = trees[-1]
        path[shared:] = range(len(tree.tokens), len(tree.tokens) + len(context) - shared)
        tree.tokens += context[shared:]
        tree.depths += range(shared, len(context))
        paths[context] = len(trees) - 1, path.copy()
        previous = context
    return trees, paths


def _planted(model: Any, sequences: Sequence[Tokens], places: Sequence[Iterable[int]]) -> tuple[list[_Tree], Tensor]:
    """The trees to run, and for each place the number of its end among theirs."""
    trees, paths = _trees(sorted(set(map(tuple, sequences)), reverse=True), _TOKENS_PER_TREE if can_pack(model) else 0)
    found = (paths[tuple(sequence)] for sequence in sequences)
    nodes = [(tree, path[place]) for (tree, path), own in zip(found, places, strict=True) for place in own]
    row = {node: index for index, node in enumerate(sorted(set(nodes)))}
    for tree, end in row:
        trees[tree].ends.append(end)
    return trees, torch.tensor([row[node] for node in nodes], device=next(model.parameters()).device)


def _as_a_tree(model: Any, tree: _Tree) -> dict[str, Tensor]:
    depth_t = torch.tensor(tree.depths)
    later_tt = torch.ones(len(depth_t), len(depth_t), dtype=torch.bool).tril(-1)
    # A token's descendants are those that follow it until the depth falls back to its own.
    shallowest_tt = torch.where(later_tt, depth_t[:, None], len(depth_t)).cummin(0).values
    sees_tt = (shallowest_tt > depth_t).tril()
    dtype = model.get_input_embeddings().weight.dtype
    return {
        "input_ids": torch.tensor([tree.tokens]),
        "position_ids": depth_t[None],
        "attention_mask": torch.where(sees_tt, 0, torch.finfo(dtype).min).to(dtype)[None, None],
    }


def _padded(model: Any, rows: Sequence[_Tree]) -> tuple[dict[str, Tensor], list[int]]:
    """With the rows' ends, counted through the whole batch."""
    width, device = max(len(row.tokens) for row in rows), next(model.parameters()).device
    # Padding on the right needs no mask, since no token attends to a later one.
    token_rt = torch.tensor([row.tokens + [0] * (width - len(row.tokens)) for row in rows], device=device)
    return {"input_ids": token_rt}, [number * width + end for number, row in enumerate(rows) for end in row.ends]


def _run_tree(model: Any, tree: _Tree) -> Tensor:
    inputs = _as_a_tree(model, tree)
    logits_1dv: Tensor = model(**inputs, logits_to_keep=torch.tensor(tree.ends), use_cache=False).logits
    return logits_1dv.squeeze(0)


def _run_padded(model: Any, rows: Sequence[_Tree]) -> Tensor:
    (batch, ends), caller = _padded(model, rows), threading.get_ident()

    def keep_the_ends(_head: Any, inputs: tuple[Tensor, ...]) -> Tensor | None:
        # A server's other threads may be running the same model.
        return inputs[0].flatten(0, 1)[None, ends] if threading.get_ident() == caller else None

    # `logits_to_keep` would give every row the places of all rows.
    with getattr(model, "module", model).get_output_embeddings().register_forward_pre_hook(keep_the_ends):
        logits_1dv: Tensor = model(**batch, use_cache=False).logits
    return logits_1dv.squeeze(0)


class _FarEnoughError(Exception):
    """Ends a forward pass."""


def _output_of(layer: nn.Module, model: Any, inputs: dict[str, Tensor]) -> Tensor:
    caller, found = threading.get_ident(), list[Tensor]()

    def stop(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        if threading.get_ident() == caller:
            found.append(output if isinstance(output, Tensor) else output[0])
            raise _FarEnoughError

    with layer.register_forward_hook(stop), suppress(_FarEnoughError):
        model(**inputs, use_cache=False)
    return found[0]
