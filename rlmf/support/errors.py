"""Failures that get one message and no traceback."""

import difflib
from collections.abc import Iterable


class RLMFError(Exception):
    """A failure that we can explain: what is wrong, where, and what to do."""


class UserError(RLMFError, ValueError):
    """A mistake in the user's settings or files."""


class DamagedError(UserError):
    """A file of ours cannot be read."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the known word nearest to a mistyped one."""
    words = list(known)
    # A part of a long name, as `epoch` is of `num_train_epochs`, has few of its letters.
    near = difflib.get_close_matches(name, words) or [word for word in words if name in word] or words
    return f"The nearest known one is '{difflib.get_close_matches(name, near, n=1, cutoff=0)[0]}'."


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, to quote in a message of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
