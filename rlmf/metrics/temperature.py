"""Temperature scaling of the probabilities of a few options."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

from rlmf.metrics.arrays import Floats

TEMPERATURES = (0.01, 100.0)


def log_losses(logit_qo: Floats, right_qo: Floats, temperature: float = 1.0) -> Floats:
    """Per question, in nats. `right_qo` is 1 for each right option, and an option that is absent has -inf."""
    return -logsumexp(log_softmax(logit_qo / temperature, axis=1), b=right_qo, axis=1)


def fit_temperature(logit_qo: Floats, right_qo: Floats) -> float:
    """The T with the least log loss. It is at the upper bound when the logits tell nothing."""
    best = minimize_scalar(
        lambda log: log_losses(logit_qo, right_qo, np.exp(log)).mean(), bounds=np.log(TEMPERATURES), method="bounded"
    )
    return float(np.exp(best.x))
