"""What a candidate earns for its answers, and for knowing which of them are right."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from torch import nn

from rlmf.core.records import Question
from rlmf.esma.settings import EvolveSettings
from rlmf.judge.client import Judge
from rlmf.metrics.arrays import Floats
from rlmf.models.logits import can_pack
from rlmf.models.model import Model
from rlmf.probes.knows import answer_directly, ask_if_it_knows
from rlmf.support.errors import UserError


def mean_reward(correct: Floats, yes: Floats, *, balance: bool = False) -> float:
    """2 for right and Yes, 1 for right and No, 1 for wrong and No, 0 for wrong and Yes. NaN is not graded."""
    right, wrong = 1 + yes[correct == 1], 1 - yes[correct == 0]
    if balance:
        return float(right.mean() + wrong.mean()) / 2 if len(right) and len(wrong) else 1.0
    return float(right.sum() + wrong.sum()) / max(1, len(right) + len(wrong))


def reward_on(
    questions: Sequence[Question], model: Model, judge: Judge, settings: EvolveSettings, frozen: Sequence[nn.Module]
) -> Callable[[], float]:
    """A function that rewards whatever weights the model has when it is called. NaN if their output is."""

    def grades() -> tuple[Floats, float]:
        """With the share of the answers that were not cut off."""
        replies, correct = answer_directly(model, judge, questions, settings.prompts)
        return np.array(correct, dtype=float), 1 - float(np.mean([reply.truncated for reply in replies]))

    shared = grades() if settings.shared_answers else None
    # In other families, a layer may pass on more than its output.
    replay = Replay(frozen if can_pack(model.local.model) else [])

    def reward() -> float:
        with replay.once_more():
            margins = np.array([odds.margin for odds in ask_if_it_knows(model, questions, settings.prompts) if odds])
        if not np.isfinite(margins).all():
            return np.nan
        yes = expit(margins) if settings.reward == "expected" else (margins > 0).astype(float)
        correct, finished = shared or grades()
        # A cut answer earns 0 for Yes and No alike. If it were only left out, running on would hide a wrong answer.
        return finished * mean_reward(correct, yes, balance=settings.balance)

    return reward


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
    """The frozen layers do the same for every candidate, so they run once. It needs the same passes, with no cache."""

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
