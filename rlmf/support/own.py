"""A user's own function, which a setting names as `module:function`."""

import pkgutil
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rlmf.support.errors import UserError, first_line

OWN_NAME = r"^\w+(\.\w+)*:\w+(\.\w+)*$"


def is_own(name: str | None) -> bool:
    """Whether it is written `module:function`. Nothing is imported."""
    return bool(name and re.fullmatch(OWN_NAME, name))


def own_function(key: str, name: str) -> Callable[..., Any]:
    """Import it, which runs its module. `key` is the setting that names it."""
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(name)
    # A module can fail in any way.
    except Exception as error:
        raise UserError(
            f"{key}: cannot import {name} ({type(error).__name__}: {first_line(error)}). Write it as module:function, "
            "and put the module beside the config or on PYTHONPATH."
        ) from error
    if not callable(found):
        raise UserError(f"{key}: {name} is no function. Write it as module:function.")
    return found


@contextmanager
def calling(key: str, name: str, advice: str) -> Iterator[None]:
    """Around a call and the check of what it gave. Any exception becomes one message, which ends with `advice`."""
    try:
        yield
    except Exception as error:
        raise UserError(f"{key}: {name} failed ({type(error).__name__}: {first_line(error)}). {advice}") from error
