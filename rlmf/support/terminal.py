"""Text from a file, a model or a server, made unable to steer a terminal."""

import re

_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


def printable(text: str) -> str:
    """A control character would steer a terminal, and make an SVG file invalid."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def printable_json(line: str) -> str:
    """The same JSON value. Writers escape only the first 32 control characters."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)
