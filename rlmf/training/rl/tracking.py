"""How well F_pred tracks F_gold, in a step and over the last steps.

Advantages compare the completions of one question, and the shuffled control keeps all that differs between questions.
So what sets RLMF apart from that control is the part within groups.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit
from scipy.stats import rankdata
from transformers.trainer_callback import ExportableState, TrainerCallback
from typing_extensions import override

from rlmf.metrics.arrays import Floats

Group = Sequence[Sequence[float]]
"""F_pred and F_gold, for each completion of one question that has both."""

_FEWEST_GROUPS = 8
# One-sided. A run is tested at every step.
_LEVEL = 0.999


class JudgmentWindow(TrainerCallback, ExportableState):
    """The groups of the last steps. Checkpoints hold them under the name of this class."""

    def __init__(self) -> None:
        self.steps: list[list[Group]] = []

    def add(self, groups: list[Group], window: int) -> dict[str, float]:
        """Take in a step's groups, and give the metrics of the last `window` steps."""
        self.steps = [*self.steps, groups][-window:]
        pooled = [group for step in self.steps for group in step]
        return {f"{name}_pooled": value for name, value in (rank_correlations(pooled) | evidence(pooled)).items()}

    @override
    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"steps": self.steps}}

    @override
    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if saved := state.stateful_callbacks.get(type(self).__name__):
            self.steps = saved["attributes"]["steps"]
        else:
            state.stateful_callbacks[type(self).__name__] = self.state()


def rank_correlations(groups: Sequence[Group]) -> dict[str, float]:
    """Spearman's, overall and within groups. Left out where F_gold never varies, and 0 if F_pred does not."""
    parts = {"rank": [[pair for group in groups for pair in group]], "rank_within": groups}
    return {
        f"rlmf/self_judgment_{name}": _correlation(sum(map(_products, varied), np.zeros(3)))
        for name, part in parts.items()
        if (varied := _with_varied_gold(part))
    }


def evidence(groups: Sequence[Group]) -> dict[str, float]:
    """Within groups: F_pred's standard deviation, and the most that the rank correlation can well be.

    Nothing while there are too few groups to tell.
    """
    varied = _with_varied_gold(groups)
    if (count := len(varied)) < _FEWEST_GROUPS:
        return {}
    products_g3 = np.array(list(map(_products, varied)))
    # Completions of one question are often alike, so whole groups are left out in turn.
    without_g = [_correlation(products_g3.sum(0) - own) for own in products_g3]
    if_independent = 1 / math.sqrt(sum(len(group) - 1 for group in varied))
    error = max(float(np.std(without_g)) * math.sqrt(count - 1), if_independent)
    return {
        "rlmf/self_judgment_std_within": math.sqrt(np.mean([group[:, 0].var(ddof=1) for group in varied])),
        "rlmf/self_judgment_rank_within_bound": _correlation(products_g3.sum(0)) + stdtrit(count - 1, _LEVEL) * error,
    }


def _with_varied_gold(groups: Sequence[Group]) -> list[Floats]:
    """The others have no order to find. Rounding error is no order either."""
    arrays = (np.array(group, dtype=float).round(6) for group in groups if group)
    return [each for each in arrays if np.ptp(each[:, 1])]


def _products(group_n2: Floats) -> Floats:
    """The three sums that a correlation is made of, for ranks that are centred in the group."""
    predicted, gold = (rankdata(group_n2, axis=0) - (len(group_n2) + 1) / 2).T / len(group_n2)
    return np.array([predicted @ gold, predicted @ predicted, gold @ gold])


def _correlation(products: Floats) -> float:
    both, predicted, gold = products.tolist()
    return both / math.sqrt(predicted * gold) if predicted * gold > 1e-12 else 0.0
