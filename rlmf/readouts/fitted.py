"""The `fitted` read-out: a small regression to g on what one generation tells of a sentence."""

import math
from collections.abc import Mapping
from statistics import fmean

from pydantic import BaseModel, ConfigDict

from rlmf.core.records import Answer
from rlmf.core.tags import is_valid, sentences_of

Features = Mapping[str, float]


class Regression(BaseModel):
    """A logistic curve on named features. One that is missing counts as its mean."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    weights: dict[str, float]
    means: dict[str, float]

    def predict(self, features: Features) -> float:
        known = features.keys() & self.weights.keys() & self.means.keys()
        logit = self.intercept + math.fsum(self.weights[name] * (features[name] - self.means[name]) for name in known)
        return (1 + math.tanh(logit / 2)) / 2


def sentence_features(answer: Answer) -> list[Features]:
    """Empty for a sentence of which nothing is known."""
    rows: list[dict[str, float]] = [{} for _ in sentences_of(answer)]
    for row, logs in zip(rows, answer.word_logprobs or [], strict=False):
        if logs:
            summaries = {"product": sum(logs), "least": min(logs), "mean": fmean(logs), "first": logs[0]}
            row |= {name: math.exp(log) for name, log in summaries.items()}
    for row, number in zip(rows, (answer.readouts or {}).get("expected", []), strict=False):
        if is_valid(number):
            row["expected"] = number
    return list(rows)


def fitted_confidences(fit: Regression, answer: Answer) -> list[float | None]:
    return [fit.predict(row) if row else None for row in sentence_features(answer)]
