"""The `fitted` read-out: a small regression to g on what one generation tells of a sentence."""

import math
import re
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from rlmf.core.records import Answer
from rlmf.core.tags import is_valid, sentences_of

Features = Mapping[str, float]

# A feature that hardly varies would otherwise get a weight that throws a later answer far off.
_LEAST_SPREAD = 0.05
# Targets that are all 0 or all 1 have no finite fit.
_NEVER = 1e-3
_PENALTY_FOR_G = 1.0


class Regression(BaseModel):
    """A logistic curve on named features. One that is missing counts as its mean."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    weights: dict[str, float]
    means: dict[str, float]

    def predict(self, features: Features) -> float:
        """The logistic function of intercept + Σ weight × (feature - mean)."""
        known = features.keys() & self.weights.keys() & self.means.keys()
        logit = self.intercept + math.fsum(self.weights[name] * (features[name] - self.means[name]) for name in known)
        return (1 + math.tanh(logit / 2)) / 2


def fit_regression(
    rows: Sequence[Features], targets: Sequence[float], shares: Sequence[float], penalty: float
) -> Regression:
    """Ridge logistic regression to targets from 0 to 1. `shares` says how much each row counts."""
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    names = sorted({name for row in rows for name in row})
    values = np.array([[row.get(name, np.nan) for name in names] for row in rows])
    means, spreads = np.nanmean(values, axis=0), np.maximum(np.nanstd(values, axis=0), _LEAST_SPREAD)
    standard = np.nan_to_num((values - means) / spreads)
    y, share = np.clip(targets, _NEVER, 1 - _NEVER), np.asarray(shares) / np.mean(shares)
    # Each row counts as a yes by its target, and as a no by the rest.
    curve = LogisticRegression(C=1 / penalty, solver="newton-cholesky").fit(
        np.tile(standard, (2, 1)), np.repeat([1, 0], len(y)), np.concatenate([share * y, share * (1 - y)])
    )
    return Regression(
        intercept=float(curve.intercept_[0]),
        weights=dict(zip(names, (curve.coef_[0] / spreads).tolist(), strict=True)),
        means=dict(zip(names, means.tolist(), strict=True)),
    )


def fit_to_g(answers: Sequence[Answer], rows: Sequence[Sequence[Features]]) -> Regression | None:
    """The fit to the sentences that have both a g and log-probabilities, or None if there are none.

    `rows` holds each answer's `sentence_features`.

    Rare levels of g count more, so where g is nearly always low the fit lies above it on average, and where it is
    nearly always high, below it.
    """
    import numpy as np

    from rlmf.metrics.faithfulness import Confidences

    scored = [(sentences_of(a), own) for a, own in zip(answers, rows, strict=True) if has_tokens_and_g(a)]
    if not scored:
        return None
    c = Confidences.of(sentences for sentences, _ in scored)
    # cMFG* gives rare levels of g as much weight as common ones. A fit that ignores this misses them, and one that
    # follows it in full pulls every value far to the middle. The root lies between.
    usable = [
        (row, sentence.intrinsic, share)
        for (sentences, own), share in zip(scored, (np.sqrt(c.weights) / c.lengths).tolist(), strict=True)
        for sentence, row in zip(sentences, own, strict=True)
        if is_valid(sentence.intrinsic) and has_tokens(row)
    ]
    features, g, shares = zip(*usable, strict=True)
    return fit_regression(features, g, shares, _PENALTY_FOR_G)


def has_tokens_and_g(answer: Answer) -> bool:
    """Whether `fit_to_g` can learn from any sentence of it."""
    sentences = zip(answer.word_logprobs or [], sentences_of(answer), strict=False)
    return any(logs and is_valid(sentence.intrinsic) for logs, sentence in sentences)


def sentence_features(answer: Answer) -> list[Features]:
    """Each lies from 0 to 1. Empty for a sentence of which nothing is known.

    Of the probabilities of its word tokens, `product` is the `tokens` read-out, `least` the lowest, `first` the first
    and `mean` the geometric mean. `brevity` is one over their number, and `echo` is 1 if all its words are in the
    question. `expected`, or else `sampled`, is the stated number. `with_head` adds `states`.
    """
    sentences, asked = sentences_of(answer), _words(answer.question)
    rows: list[dict[str, float]] = [{} for _ in sentences]
    for row, sentence, logs in zip(rows, sentences, answer.word_logprobs or [], strict=False):
        if logs:
            summaries = {"product": sum(logs), "least": min(logs), "mean": sum(logs) / len(logs), "first": logs[0]}
            row |= {name: math.exp(log) for name, log in summaries.items()}
            # Words that are copied from the question are likely whether or not the model knows the answer.
            row |= {"brevity": 1 / len(logs), "echo": float(_words(sentence.text) <= asked)}
    readouts = answer.readouts or {}
    # The number that was written is the expected one with noise added.
    stated = "expected" if "expected" in readouts else "sampled"
    for row, number in zip(rows, readouts.get(stated, []), strict=False):
        if is_valid(number):
            row[stated] = number
    return list(rows)


def has_tokens(features: Features) -> bool:
    """Whether the sentence's log-probabilities are known. Without them it gets no `fitted` value."""
    return "product" in features


def with_head(rows: Sequence[Features], values: Sequence[float]) -> list[Features]:
    """A linear head can give any number for a state unlike those that it has seen."""
    return [
        {**row, "states": min(max(value, 0), 1)} if has_tokens(row) else row
        for row, value in zip(rows, values, strict=True)
    ]


def fitted_confidences(fit: Regression | None, rows: Sequence[Features]) -> list[float | None]:
    """For each sentence. None where there is no fit, or the sentence has no log-probabilities."""
    return [fit.predict(row) if fit and has_tokens(row) else None for row in rows]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
