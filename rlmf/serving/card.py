"""The model card. Names and warnings come from users' files, so each value is escaped for the place where it stands."""

import json
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlmf.models.profile import Profile
from rlmf.serving.measured import Measured
from rlmf.support.terminal import printable

_MARKUP = re.compile(r"[\\`*_\[\]|#~$@]|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class _Quoted(str):
    """It stands in YAML or in Python, and not in Markdown."""


def model_card(name: str, base: str | None, profile: Profile, measured: Measured, dtype: str) -> str:
    templates = Environment(
        loader=PackageLoader("rlmf.serving", "."),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=_as_markdown,
    )
    templates.filters["quoted"] = _quoted
    facts = {"name": name, "base": base, "profile": profile, "measured": measured, "dtype": dtype}
    return templates.get_template("card.md.jinja").render(facts)


def _as_markdown(value: object) -> str:
    if isinstance(value, _Quoted):
        return value
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(str(value).split()))).translate(_ENTITIES)


def _quoted(text: str) -> _Quoted:
    """A string on one line that YAML and Python read alike."""
    written = json.dumps(text, ensure_ascii=False)
    return _Quoted("".join(c if c.isprintable() and c not in "<>`" else f"\\U{ord(c):08x}" for c in written))
