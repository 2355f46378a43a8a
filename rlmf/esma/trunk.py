"""The layers under those that evolve. They do the same for every candidate, so it is enough to run them once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn

from rlmf.support.errors import UserError


def freeze_all_but(model: Any, top_layers: int) -> dict[str, nn.Module]:
    """Gives the frozen layers by name."""
    depth = model.config.get_text_config().num_hidden_layers
    stacks = [(n, each) for n, each in model.named_modules() if isinstance(each, nn.ModuleList) and len(each) == depth]
    if not stacks or top_layers > depth:
        raise UserError(f"esma.top_layers is {top_layers}, and the model has {depth * bool(stacks)}. Lower or drop it.")
    name, layers = stacks[-1]
    model.requires_grad_(False)
    layers[-top_layers:].requires_grad_(True)
    return {f"{name}.{number}": layer for number, layer in enumerate(layers[:-top_layers])}


class Replay:
    """For work that makes the same forward passes each time, with no key-value cache."""

    def __init__(self, frozen: Sequence[nn.Module]) -> None:
        self._frozen = frozen
        self._outputs: list[Any] = []

    @contextmanager
    def once_more(self) -> Iterator[None]:
        """The first time, keep what the last frozen layer gives. Later, each frozen layer hands that back at once."""
        if not self._frozen:
            yield
        elif not self._outputs:
            with self._frozen[-1].register_forward_hook(lambda _layer, _inputs, output: self._outputs.append(output)):
                yield
        else:
            for layer in self._frozen:
                layer.forward = partial(_next_of, iter(self._outputs))
            try:
                yield
            finally:
                for layer in self._frozen:
                    del layer.forward


def _next_of(outputs: Iterator[Any], *_inputs: Any, **_options: Any) -> Any:
    return next(outputs)
