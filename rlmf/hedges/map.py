"""Phrases, and the confidence that each conveys.

The bundled map's surveys ask about events, while a sentence at 0.05 is still the model's best guess. So its low terms
are said of being right ("I'd guess Lima, though there's little chance I'm right"), and "unlikely" is read but never
written. `scripts/make_hedge_map.py` makes it from the surveys' files.
"""

import hashlib
import re
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rlmf.core.tags import has_content
from rlmf.support.errors import UserError
from rlmf.support.files import read_versioned, write_json

MAP_FORMAT = 1
BINS = 20
CLAIM = "…"
BUNDLED = Path(__file__).with_name("english.json")


class Hedge(BaseModel):
    """A phrase, and the confidence that a reader takes from it.

    A `survey` value is the median rating of its `term` over both surveys. A `model-labelled` one was set by a language
    model, and rated by no person. One from `ratings` is the median of a user's own.
    """

    model_config = ConfigDict(frozen=True)

    phrase: str
    """`…` marks where the claim goes. A phrase without it follows the claim in brackets."""
    value: float = Field(ge=0, le=1)
    source: Literal["survey", "model-labelled", "ratings"]
    term: str | None = None
    """The words that the survey asked about."""
    ratings: int | None = None
    adverb: bool = False
    """It can follow "is", or stand before a bare name."""
    written: bool = True
    """False for a phrase that is only recognised."""
    plain: str = ""
    """What takes its place when it is removed from a sentence."""

    @field_validator("phrase")
    @classmethod
    def _has_words_and_one_claim(cls, phrase: str) -> str:
        phrase = " ".join(re.sub(r"\.\.\.|\{\}", CLAIM, phrase).split())
        if not has_content(phrase) or phrase.count(CLAIM) > 1:
            raise ValueError(f"'{phrase}' needs some words, and at most one {CLAIM} for the claim")
        return phrase

    @cached_property
    def lead(self) -> str:
        """The words before the claim. Empty if the phrase marks no place for one."""
        return self.phrase.partition(CLAIM)[0] if CLAIM in self.phrase else ""

    @cached_property
    def tail(self) -> str:
        """The words after the claim. Empty if the phrase marks no place for one."""
        return self.phrase.partition(CLAIM)[2]


class HedgeMap(BaseModel):
    """One language's phrases, in 20 bins of confidence that are each 0.05 wide. Its file is JSON, and may be edited."""

    model_config = ConfigDict(frozen=True)

    format: int = MAP_FORMAT
    title: str
    language: str = Field("en", pattern="^[a-z]{2,3}$")
    credit: tuple[str, ...] = ()
    unknown: str = Field("?", pattern=r"\S")
    """What stands in brackets after a sentence whose confidence is unreadable."""
    hedges: tuple[Hedge, ...]

    @field_validator("hedges")
    @classmethod
    def _can_write(cls, hedges: tuple[Hedge, ...]) -> tuple[Hedge, ...]:
        if not any(hedge.written for hedge in hedges):
            raise ValueError("the map has no phrase to write")
        return hedges

    @cached_property
    def name(self) -> str:
        """Its title and a digest of every field. Fingerprints hold it, so a new field would make runs stale."""
        return f"{self.title}-{hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]}"

    # A map is a key of the caches that every sentence consults, so it must compare quickly.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, HedgeMap) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def bins(self) -> list[list[Hedge]]:
        """The phrases to write for each bin. An empty bin borrows those whose value is nearest."""
        written = [hedge for hedge in self.hedges if hedge.written]
        bins = []
        for number in range(BINS):
            nearest = min(written, key=lambda hedge: abs(hedge.value - (number + 0.5) / BINS))
            own = [hedge for hedge in written if bin_of(hedge.value) == number]
            bins.append(own or [hedge for hedge in written if hedge.value == nearest.value])
        return bins

    def nearest(self, confidence: float, within: float) -> list[Hedge]:
        """The phrases of the confidence's bin, then others that are `within` reach of it."""
        own = self.bins[bin_of(confidence)]
        others = [h for h in self.hedges if h.written and abs(h.value - confidence) <= within and h not in own]
        return [*own, *sorted(others, key=lambda hedge: abs(hedge.value - confidence))]

    def save(self, path: Path) -> None:
        """As JSON, without the fields that are at their defaults, so that it is easy to edit."""
        write_json(path, {"format": self.format, "language": self.language} | self.model_dump(exclude_defaults=True))


def bin_of(confidence: float) -> int:
    """A value on an edge goes in the upper bin, and 1 in the last."""
    return min(BINS - 1, int(confidence * BINS + 1e-9))


def language_code(language: str) -> str:
    """The language of a tag such as de-AT."""
    code = re.split("[-_]", language.lower())[0]
    if not re.fullmatch("[a-z]{2,3}", code):
        raise UserError(f"'{language}' is no language code. Write it like --language en or --language de.")
    return code


def load_map(path: str | Path | None = None) -> HedgeMap:
    """The map in a file, or the bundled English one."""
    if path is None:
        return _bundled()
    try:
        return read_versioned(Path(path), HedgeMap, MAP_FORMAT)
    except OSError as error:
        raise UserError(f"Cannot read the hedge map {path}: {error.strerror}. Check the path.") from error
    except UserError as error:
        if not isinstance(error.__cause__, ValueError):
            raise
        raise UserError(f"{str(error).rpartition(' Restore')[0]} Make a map with `rlmf hedges build`.") from error


@cache
def _bundled() -> HedgeMap:
    return load_map(BUNDLED)
