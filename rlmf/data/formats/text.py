"""A user's file as text, whichever way it was saved."""

import logging
import math
import re
from itertools import islice
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from rlmf.data.settings import DataSettings
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

# Given more code pages to choose from, the library misreads short Western files.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "utf_16_le", "utf_16_be"]
# These only show that a file is not Western. The library tells them from each other too poorly to read by them.
_RIVALS = ["cp1250", "cp1254"]
_MOST_CHAOS, _CLEAR_LEAD = 0.2, 0.02


def read_text(path: Path, settings: DataSettings | None = None) -> str:
    """Every line ends in a line feed, and no byte-order mark is left. Only questions have `settings`.

    UTF-8, UTF-16, UTF-32 and Windows-1252 are recognised, and a file with lines in two encodings is refused. Another
    Latin code page is refused where it reads clearly better, but often passes for Windows-1252. So a warning shows some
    words as they were read.
    """
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    encoding = settings.encoding if settings else None
    advice = f"Save it as UTF-8{', or name its encoding with --set data.encoding=NAME' if settings else ''}."
    try:
        text = raw.decode(encoding) if encoding else _decode(raw, path, advice)
    except LookupError as error:
        raise UserError(f"data.encoding: '{encoding}' is no encoding. Use a name such as cp1251.") from error
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not {error.encoding} text. {advice}") from error
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: a NUL character, which text does not have. {advice}")
    # Files that were joined end to end have a mark at the head of each part.
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def _decode(raw: bytes, path: Path, advice: str) -> str:
    # With a threshold, the library would turn down valid UTF-8 for being full of symbols.
    matches = from_bytes(raw, cp_isolation=_ENCODINGS + _RIVALS, threshold=math.inf, preemptive_behaviour=False)
    # Code pages that give the same text share one match, under the name of any of them.
    found = {name: match for match in matches for name in match.could_be_from_charset}
    name = min((name for name in _ENCODINGS if name in found), key=lambda name: _doubt(name, found[name]), default="")
    best = found.get(name)
    if best is None or _doubt(name, best) >= _MOST_CHAOS or (name == "cp1252" and _is_outdone(best, found)):
        raise UserError(f"{path} is neither Unicode nor Windows-1252 text. {advice}")
    if name == "cp1252":
        _check_unmixed(raw, path)
        words = (word[0] for word in re.finditer(r"\w{0,20}[^\0-\x7f]\w{0,20}", str(best)[:1_000_000]))
        seen = ", ".join(islice(words, 5))
        logger.warning("%s is not Unicode, and was read as Windows-1252 (%s). Is that wrong? %s", path, seen, advice)
    return str(best)


def _doubt(name: str, match: CharsetMatch) -> float:
    """No other text is valid UTF-8 by chance, or has the line ends of UTF-16. The rest is as the library rates it."""
    is_certain = _is_not_utf_16(str(match)) if name == "utf_8" else name != "cp1252" and "\n" in str(match)
    return 0 if match.bom or is_certain else match.chaos


def _is_not_utf_16(as_utf_8: str) -> bool:
    """UTF-16 that passes for UTF-8 has many NULs, or other control characters with them. A stray NUL is damage."""
    nuls = as_utf_8.rstrip("\0").count("\0")
    return not nuls or (4 * nuls < len(as_utf_8) and not re.search(r"[\x01-\x08\x0e-\x19]", as_utf_8))


def _is_outdone(western: CharsetMatch, found: dict[str, CharsetMatch]) -> bool:
    rivals = (found[name] for name in _RIVALS if name in found)
    return any(each.coherence - each.chaos > western.coherence - western.chaos + _CLEAR_LEAD for each in rivals)


def _check_unmixed(raw: bytes, path: Path) -> None:
    """No one encoding reads a file that was joined from two."""
    for number, line in enumerate(raw.splitlines(), 1):
        if not line.isascii() and "\ufffd" not in line.decode(errors="replace"):
            raise UserError(f"{path} mixes encodings: line {number} is UTF-8, and others are not. Save all as UTF-8.")
