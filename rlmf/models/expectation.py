"""E[c] from the few likeliest tokens, which is all that a server tells."""

import math
from collections.abc import Iterable

Candidates = Iterable[tuple[str, float]]


def expected_number(leading: Candidates, after_the_point: Candidates) -> float | None:
    """From (token, log-probability) at a number's start and after `0.`. None where no digit is among them."""
    first = [(token.strip(), math.exp(log)) for token, log in leading]
    zero, one = (sum(p for token, p in first if token == digit) for digit in "01")
    digits = [(float(f"0.{t}"), math.exp(log)) for t, log in after_the_point if t.isascii() and t.isdigit()]
    mass = sum(p for _, p in digits)
    if not (zero + one and mass):
        return None
    return (one + zero * sum(value * p for value, p in digits) / mass) / (zero + one)
