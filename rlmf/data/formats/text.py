"""A user's file as text, whichever way it was saved."""

import codecs
import logging
import re
from pathlib import Path

from rlmf.core.errors import UserError
from rlmf.data.settings import DataSettings

logger = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# French sets a no-break space and a guillemet beside an accent, which by chance is valid UTF-8.
_FRENCH_MARKS = b"\xa0\xab\xbb"
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xc5\xce-\xd1\xd7-\xd9][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Western text has an accent here and there. Whole words of them are another script's code page.
_ANOTHER_SCRIPT = re.compile(rb"[\x80-\xff]{5}")


def read_text(path: Path, settings: DataSettings | None = None) -> str:
    """Every line ends in a line feed, and no byte-order mark is left. Only questions have `settings`."""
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
    """Unicode where it is marked or plain to see, and otherwise Windows-1252."""
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding)
    even, odd = raw[0:4000:2].count(0), raw[1:4000:2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(raw[:4000]) / 20):
        return raw.decode("utf-16-be" if even > odd else "utf-16-le")
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        telling = raw.translate(bytes.maketrans(_FRENCH_MARKS, b"   "))
        if _UTF8_CHARACTER.search(telling) or _ANOTHER_SCRIPT.search(telling):
            raise
    text = raw.decode("cp1252")
    logger.warning("%s is not Unicode, and was read as Windows-1252. Is that wrong? %s", path, advice)
    return text
