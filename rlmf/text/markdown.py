"""As much of Markdown as it takes to leave layout and code alone."""

import re
from collections.abc import Iterator

MARKER = re.compile(r"[ \t]*(?:(?:>|[-*+•](?=\s)|\d{1,3}[.)](?=\s+\S)|[a-z]\)(?=\s)|#{1,6}(?=\s)|\[[ xX]\])[ \t]*)*")
"""What stands before the words of a list item, a quotation or a heading."""
INLINE_CODE = re.compile(r"(?<!`)(`++)[^`\n]++\1")
_FENCE = re.compile(r"(`{3,}|~{3,})([^`]*)")
VERBATIM = re.compile(INLINE_CODE.pattern + r'|"[^"\n]+"|“[^“”\n]+”|https?://\S*[^\s.,;:!?)]')
_CODE = re.compile(
    r"def \w+\(|class \w+[(:]|import [\w.]+;?$|from [\w.]+ import |#include|#!|//|\$ |(?:SELECT|INSERT|UPDATE) .*"
    r"\b(?:FROM|INTO|SET)\b|(?:const|let|var) \w+ =|function\b.*\(|return\b[^.]*$|[a-z_][\w.]*\(.*\);?$"
    r"|[a-z_][\w.]* = .*[^.]$|(?:for|while|if|elif) .*:$|[{}]|</?[a-zA-Z!].*>$"
)
_MATHS = re.compile(r"[\\^]|^[a-z] = [-\d./ ]+$|^[A-Z][a-z]+ [\w ]*\b(?:is|are) \{")


def fence_after(line: str, fence: str | None) -> str | None:
    """The fence of the code block that is open after this line, given the one that was open before it."""
    if "```" not in line and "~~~" not in line:
        return fence
    if fence:
        return None if line.rstrip().endswith(fence) else fence
    found = _FENCE.fullmatch(without_marker(line))
    if found is None and line.count("```") == 1 and re.search(r"```\w*\s*$", line):
        return "```"
    return found[1] if found else None


def blocks(text: str, fence: str | None = None) -> Iterator[tuple[int, int, bool]]:
    """Each line of prose and each whole code block: its start, its end, and whether it is code."""
    start = position = 0
    for line in text.split("\n"):
        end, was_open = position + len(line), fence is not None
        fence = fence_after(line, fence)
        if fence and not was_open and (inside := line.index(fence)) > len(marker_of(line)):
            yield start, position + inside, False
            start = position + inside
        if fence is None or end == len(text):
            yield start, end, was_open or fence is not None
            start = end + 1
        position = end + 1


def marker_of(line: str) -> str:
    found = MARKER.match(line)
    return found[0] if found else ""


def without_marker(line: str) -> str:
    return line[len(marker_of(line)) :]


def looks_like_code(line: str) -> bool:
    """For a line outside any fence."""
    line = line.strip()
    if line.endswith(("{", "}", ");")) or _CODE.match(line):
        return not _MATHS.search(line)
    return line.startswith("```")


def masked(text: str) -> str:
    """The text at the same length, with code, quotations and URLs blanked out: they are not the speaker's words."""
    if not ('"' in text or "`" in text or "“" in text or "://" in text):
        return text
    return VERBATIM.sub(lambda found: "\ufffc" * len(found[0]), text)
