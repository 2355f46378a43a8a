"""The linear head on hidden states, for `fitted` and for P(IK): a ridge regression that chooses its own penalty."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from rlmf.metrics.arrays import Floats, Indices

# As multiples of the number of dimensions, which is the mean squared length of a standardised state.
_PENALTIES = np.logspace(2, -3, 16)
# The fit costs the cube of the lesser of rows and dimensions.
_LARGEST_SIDE = 3000
_LEAST_SPREAD = 1e-6


class Head(BaseModel):
    """Its weights apply to raw states: the centring and scaling of the fit are folded in."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    weights: list[float]

    def predict(self, state_nh: Floats) -> Floats:
        """One value for each row of states. It may lie outside 0 to 1."""
        return state_nh @ np.array(self.weights) + self.intercept


def fit_head(state_nh: Floats, target_n: Floats, questions: Sequence[object]) -> tuple[Head, Floats]:
    """The head, and each row's value under the head that is fitted without its question.

    The penalty is the one under which those values lie nearest to the targets. It takes two questions or more.

    Where both the rows and their width exceed 3,000, it is fitted on the first questions, up to about that many rows.
    """
    numbers: dict[object, int] = {}
    question_n = np.array([numbers.setdefault(each, len(numbers)) for each in questions])
    used_n = np.ones(len(question_n), dtype=bool)
    if min(state_nh.shape) > _LARGEST_SIDE:
        used_n = question_n <= max(1, np.searchsorted(np.bincount(question_n).cumsum(), _LARGEST_SIDE) - 1)
    head, held_out = _ridge(state_nh[used_n], target_n[used_n], question_n[used_n])
    value_n = head.predict(state_nh)
    value_n[used_n] = held_out
    return head, value_n


def centre_and_scale(state_nh: Floats) -> tuple[Floats, Floats]:
    """Each dimension's mean and standard deviation. The second is kept above 0, so that it can divide."""
    return state_nh.mean(0, dtype=float), np.maximum(state_nh.std(0, dtype=float), _LEAST_SPREAD)


def _ridge(state_nh: Floats, target_n: Floats, question_n: Indices) -> tuple[Head, Floats]:
    """One decomposition gives the fit under every penalty, and without each question in turn."""
    (count, width), (centre_h, scale_h) = state_nh.shape, centre_and_scale(state_nh)
    standard_nh = (state_nh - centre_h) / scale_h
    basis_nr, power_r = _principal_axes(standard_nh)
    # The intercept is one more axis, which no penalty shrinks.
    basis_nr = np.column_stack([basis_nr, np.full(count, count**-0.5)])
    along_r, groups = target_n @ basis_nr, _rows_by_size(question_n)

    def held_out(penalty: float) -> Floats:
        kept_r = np.append(power_r / (power_r + penalty), 1)
        error_n = target_n - basis_nr @ (kept_r * along_r)
        for row_qs in groups:
            basis_qsr = basis_nr[row_qs]
            # Without a question, its errors grow by the inverse of one minus its own pull on the fit.
            free_qss = np.eye(row_qs.shape[1]) - (basis_qsr * kept_r) @ basis_qsr.mT
            error_n[row_qs] = np.linalg.solve(free_qss, error_n[row_qs][..., None])[..., 0]
        return target_n - error_n

    tried = {penalty: held_out(penalty) for penalty in (_PENALTIES * width).tolist()}
    best = min(tried, key=lambda penalty: float(np.square(tried[penalty] - target_n).sum()))
    weight_h = basis_nr[:, :-1] @ (along_r[:-1] / (power_r + best)) @ standard_nh / scale_h
    return Head(intercept=target_n.mean() - weight_h @ centre_h, weights=weight_h.tolist()), tried[best]


def _principal_axes(standard_nh: Floats) -> tuple[Floats, Floats]:
    """The left singular vectors and the squares of their values, from the smaller of the two Gram matrices."""
    is_wide = standard_nh.shape[1] >= len(standard_nh)
    power_r, vectors = np.linalg.eigh(standard_nh @ standard_nh.T if is_wide else standard_nh.T @ standard_nh)
    real_r = power_r > 1e-9 * max(power_r[-1], 1)
    power_r, vectors = power_r[real_r], vectors[:, real_r]
    return vectors if is_wide else standard_nh @ vectors / np.sqrt(power_r), power_r


def _rows_by_size(question_n: Indices) -> list[Indices]:
    """For each size S, the rows of the Q questions that have so many."""
    order_n = np.argsort(question_n, kind="stable")
    size_n = np.bincount(question_n)[question_n[order_n]]
    return [order_n[size_n == size].reshape(-1, size) for size in np.unique(size_n)]
