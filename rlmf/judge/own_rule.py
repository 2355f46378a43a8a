"""A user's own rule for g, named by `judge.rule`."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from rlmf.support.own import calling, one_for_each, own_function

_KEY = "judge.rule"
_ADVICE = (
    "It is given question, sentences, samples and, if it names them, credits, all by name. It returns a number from 0 "
    "to 1, or None, for each sentence."
)


def wants_credits(name: str) -> bool:
    """Only then is the judge asked."""
    rule = own_function(_KEY, name)
    with calling(_KEY, name, _ADVICE):
        return "credits" in inspect.signature(rule).parameters


def g_by(
    name: str, question: str, sentences: Sequence[str], samples: Sequence[str], credits: list[list[float]] | None
) -> list[float | None]:
    """Of one answer. `credits` says, by sentence and sample, how far the judge finds support."""
    rule, more = own_function(_KEY, name), {} if credits is None else {"credits": credits}
    with calling(_KEY, name, _ADVICE):
        given = rule(question=question, sentences=list(sentences), samples=list(samples), **more)
        return one_for_each(given, len(sentences))


def try_rule(name: str) -> None:
    """Call it once on a made-up answer, which takes no judge."""
    sentences, samples = ["It is Lima.", "Lima is on the coast."], ["Lima.", "It is Cusco.", "Lima, on the coast."]
    credits = [[1.0, 0.0, 1.0], [0.0, 0.0, 1.0]] if wants_credits(name) else None
    g_by(name, "What is the capital of Peru?", sentences, samples, credits)


def described(name: str) -> str:
    """Its name, with a digest of its own lines where Python has them, so that an edit shows."""
    with suppress(OSError, TypeError):
        return f"{name} {sha256(inspect.getsource(own_function(_KEY, name)).encode()).hexdigest()[:8]}"
    return name
