"""A user's own function, which a setting names as `module:function`."""

import logging
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rlmf.support.errors import UserError, first_line

logger = logging.getLogger(__name__)

OWN_NAME = r"^\w+(\.\w+)*:\w+(\.\w+)*$"


def is_own(name: str | None) -> bool:
    """Whether it is written `module:function`. Nothing is imported."""
    return bool(name and re.fullmatch(OWN_NAME, name))


def own_function(key: str, name: str) -> Callable[..., Any]:
    """Import it, which runs its module. `key` is the setting that names it."""
    is_new = (module := name.partition(":")[0]) not in sys.modules
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(name)
    # A module can fail in any way.
    except Exception as error:
        raise UserError(
            f"{key}: cannot import {name} ({type(error).__name__}: {first_line(error)}). Write it as module:function, "
            "and put the module beside the config or on PYTHONPATH."
        ) from error
    if is_new:
        logger.info("Imported %s from %s.", name, getattr(sys.modules.get(module), "__file__", None) or "Python")
    if not callable(found):
        raise UserError(f"{key}: {name} is no function. Write it as module:function.")
    return found


def digest_of_its_file(name: str, folder: str | None) -> str | None:
    """None if its module is neither on the path nor in the folder. Nothing is imported."""
    places, spec = [*sys.path, *([str(Path(folder).expanduser())] if folder else [])], None
    for part in name.partition(":")[0].split("."):
        spec = PathFinder.find_spec(part, places)
        places = list(spec.submodule_search_locations or []) if spec else []
    return sha256(Path(spec.origin).read_bytes()).hexdigest()[:16] if spec and spec.origin else None


def one_for_each(given: Iterable[Any], sentences: int) -> list[float | None]:
    """What a function gave, as a number from 0 to 1 or None for each sentence. Use it within `calling`."""
    values = [None if each is None else float(each) for each in given]
    if len(values) != sentences or not all(each is None or 0 <= each <= 1 for each in values):
        raise ValueError(f"it gave {values!r:.80} for {sentences} sentence{'s' * (sentences != 1)}")
    return values


@contextmanager
def calling(key: str, name: str, advice: str) -> Iterator[None]:
    """Around a call and the check of what it gave. Any exception becomes one message, which ends with `advice`."""
    try:
        yield
    except Exception as error:
        raise UserError(f"{key}: {name} failed ({type(error).__name__}: {first_line(error)}). {advice}") from error
