"""What each line of a Markdown text is. markdown-it-py reads the lines, and gives no places within one."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token

Kind = Literal["prose", "heading", "header", "row", "code", "definition"]

_MARKER = re.compile(
    r"[ \t]*(?:(?:>|[-*+•◦▪\u2013](?=\s)|(?:\d{1,3}(?:\.\d+)*\.|\d{1,3}\)|\((?:\d+|[a-z]+)\)|[a-zA-Z]\))(?=\s+\S)"
    r"|(?P<bold>\*\*|__)(?:Step )?\d{1,3}[.):](?P=bold)(?=\s+\S)|Step \d+\.(?=\s+\S)|#{1,6}(?=\s)|\[[ xX]\]"
    r"|\[\^\w+\]:)[ \t]*)*"
)
INLINE_CODE = re.compile(r"(?<!`)(`++)[^`\n]++\1")
LINK = re.compile(r"\[[^\[\]\n]*+\]\((?:[^()\n]|\([^()\n]*+\))*+\)")
TITLE = re.compile(r"(?<![\w*])([*_])[A-Z][^\s*_]*+ [^*_\n]{1,60}?[A-Z][\w']*+[!?]?\1(?![\w*])")
"""Italics that begin and end with a capitalised word."""
VERBATIM = re.compile(
    rf'{INLINE_CODE.pattern}|{LINK.pattern}|"[^"\n]+"|“[^“”\n]+”|https?://[^\s|]*[^\s|.,;:!?)]',
)
_MAY_BE_VERBATIM = re.compile(r'["`“*_]|://|\]\(')
_ONE_LINE_OF_PROSE = re.compile(r"(?:\w|[\"'(“])[^\n\r`]*")
_LINE_END = re.compile(r"\r\n?|\n")
# Models open and close a fence at the end of a line that holds something else.
_LATE_FENCE = re.compile(r"^([ \t>*+.)-]*+[^`\n][^`\n]*)[^`\n](?=```\w*[ \t\r]*$)", re.MULTILINE)
# A quotation is read as any other text, since the parser's time can grow with the square of their number.
_QUOTED = re.compile(r"^(?: {0,3}> ?)+", re.MULTILINE)
_MATHS = {"$$": "$$", "\\[": "\\]"}
_READS_AS_A_SENTENCE = re.compile(r"[A-Z].*\w[.!?]")


class Block(NamedTuple):
    """A line without the space around it, or a whole block of code or maths."""

    start: int
    end: int
    kind: Kind
    way_out: str = ""
    """What must follow code before a line of prose can."""
    is_open: bool = False
    """More of this code may follow."""


def blocks(text: str) -> list[Block]:
    """All that is not blank, in order."""
    if _ONE_LINE_OF_PROSE.fullmatch(text):
        return [Block(0, len(text.rstrip()), "prose")]
    source = _LATE_FENCE.sub("\\1\n", text) if "```" in text else text
    starts = [0, *(found.end() for found in _LINE_END.finditer(source)), len(text)]
    lines = _LINE_END.split(source)
    found, position = [], 0
    for first, last, kind, token in [*_spans(source, lines), (len(lines), len(lines), None, None)]:
        # The parser has no token for a rule, an empty item or what is nested too deeply.
        found += [Block(starts[n], starts[n + 1], _by_its_look(lines[n])) for n in range(position, first)]
        if kind:
            way_out, is_open = _way_out(token, lines[first:last]) if token else ("", False)
            found.append(Block(starts[first], starts[last], kind, way_out, is_open and starts[last] == len(text)))
        position = last
    return [trimmed for block in found if (trimmed := clipped(block, text, block.start, block.end))]


def clipped(block: Block, text: str, start: int, end: int) -> Block | None:
    """The part of a block between two places, without the space around it."""
    start = max(start, block.start)
    part = text[start : min(end, block.end)]
    if not part.strip():
        return None
    return block._replace(start=start + len(part) - len(part.lstrip()), end=start + len(part.rstrip()))


def marker_of(line: str) -> str:
    """What stands before the words of a list item, a quotation or a heading."""
    found = _MARKER.match(line)
    return found[0] if found else ""


def without_marker(line: str) -> str:
    """The line after what `marker_of` finds at its start."""
    return line[len(marker_of(line)) :]


def masked(text: str) -> str:
    """The text at the same length, with code, quotations, titles and links blanked out: the speaker only cites them."""
    if not _MAY_BE_VERBATIM.search(text):
        return text
    return TITLE.sub(_blank, VERBATIM.sub(_blank, text))


def _blank(found: re.Match[str]) -> str:
    return "\ufffc" * len(found[0])


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "inline_definitions": True}).enable("table")
    parser.block.ruler.before("fence", "maths", _maths, {"alt": ["paragraph", "reference", "list"]})
    return parser.disable(["inline", "text_join", "blockquote"])


def _maths(state: "StateBlock", first: int, end: int, silent: bool) -> bool:
    """Display maths, which CommonMark lacks. It runs to its closing mark, or to a blank line."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip(" \t.,")

    closer, rest = _MATHS.get(line(first)[:2]), line(first)[2:]
    if closer is None or closer in rest.removesuffix(closer):
        return False
    if not silent:
        last = first + 1
        while closer not in rest and last < end and not state.isEmpty(last):
            rest, last = line(last), last + 1
        state.line = last
        state.push("maths", "", 0).map = [first, last]
    return True


def _spans(source: str, lines: list[str]) -> Iterator[tuple[int, int, Kind | None, "Token | None"]]:
    """The lines of all that is not prose. What takes no words within it comes with its token."""
    is_header = False
    for token in _parser().parse(_QUOTED.sub("", source)):
        is_header = token.type == "thead_open" or (is_header and token.type != "thead_close")
        first, last = token.map or (0, 0)
        if token.type in ("fence", "maths") or (
            token.type == "code_block" and not _READS_AS_A_SENTENCE.fullmatch(without_marker(lines[first]).strip())
        ):
            yield first, last, "code", token
        elif token.type == "tr_open" and "|" in lines[first]:
            yield first, last, "header" if is_header else "row", None
        elif token.type == "definition" and re.search(r"[/#]|\w\.\w", token.meta["url"]):
            yield first, last, "definition", token
        # A sentence above a rule is not meant as a heading.
        elif token.type == "heading_open" and last - first == 2 and not lines[first].rstrip().endswith("."):
            yield first, first + 1, "heading", None


def _by_its_look(line: str) -> Kind:
    """A row that comes alone has no table around it for the parser to see."""
    marker = marker_of(line)
    return "heading" if "#" in marker else "row" if line.startswith("|", len(marker)) else "prose"


def _way_out(token: "Token", lines: list[str]) -> tuple[str, bool]:
    if token.type != "fence":
        return "\n\n", False
    indent = re.sub(r"[^>\s]", " ", lines[0].partition(token.markup)[0])
    if len(lines) > 1 and lines[-1].lstrip("> \t").startswith(token.markup):
        return f"\n{indent}", False
    return f"\n{indent}{token.markup}\n{indent}", True
