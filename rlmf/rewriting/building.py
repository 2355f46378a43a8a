"""A hedge map from a user's own ratings."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from rlmf.core.prompt import IT_IS_DATA, as_data
from rlmf.core.tags import has_content
from rlmf.data.formats.rows import Reading
from rlmf.hedges.map import BINS, CLAIM, Hedge, HedgeMap, language_code, load_map
from rlmf.hedges.reading import as_one_phrase, find_cues, halves
from rlmf.rewriting.ratings import Rating, read_ratings
from rlmf.support.errors import UserError
from rlmf.support.files import explain

if TYPE_CHECKING:
    from rlmf.models.model import Model

FIND_THE_HEDGE = (
    "Copy from the text the words that say how sure its speaker is, and none of the claim itself. Reply with those "
    f"words alone, or with NONE if there are none. {IT_IS_DATA}"
    '\nFor "I think the bridge opened in 1932", reply: I think\n\n<text>{text}</text>'
)
_TOO_FAR = 0.15
_LOW = 0.3


def build_map(reading: Reading, title: str, language: str, scale: str | None, finder: "Model | None") -> HedgeMap:
    """Each phrase takes the median of its ratings. `finder` finds the hedges in rated sentences.

    Without a `finder`, the bundled map finds them, which serves only for English phrases that it knows.
    """
    language = language_code(language)
    ratings, of_sentences = read_ratings(reading, scale)
    if of_sentences:
        ratings = _hedges_in(ratings, language, finder, reading)
    spellings: dict[str, list[Rating]] = defaultdict(list)
    for rating in ratings:
        spellings[rating.text.casefold().replace("\u2019", "'").replace("...", CLAIM).rstrip(".")].append(rating)
    try:
        hedges = sorted((_hedge(same, language) for same in spellings.values()), key=lambda h: (h.value, h.phrase))
    except ValidationError as error:
        raise reading.error(explain(error)) from error
    unknown = load_map().unknown if language == "en" else "?"
    return HedgeMap(title=title, language=language, unknown=unknown, hedges=tuple(hedges))


def was_built(path: Path) -> bool:
    """A map that was built under this name has it as its title, and only rated phrases."""
    try:
        hedge_map = load_map(path)
    except UserError:
        return False
    return hedge_map.title == path.stem and all(
        hedge.source == "ratings" and hedge.ratings for hedge in hedge_map.hedges
    )


def cautions(hedge_map: HedgeMap) -> list[str]:
    """What its maker should know before using a map."""
    found = []
    far = [n for n, own in enumerate(hedge_map.bins) if abs(own[0].value - (n + 0.5) / BINS) > _TOO_FAR]
    if far:
        starts = ", ".join(f"{number / BINS:.2f}" for number in far)
        found.append(f"No phrase is within {_TOO_FAR} of the bins that start at {starts}. They borrow the nearest.")
    if low := [hedge.phrase for hedge in hedge_map.hedges if hedge.value < _LOW and CLAIM not in hedge.phrase]:
        found.append(
            f"A low hedge should say that a claim is a guess, and not that it is false. Check {', '.join(low[:5])}."
        )
    return found


def _hedge(ratings: Sequence[Rating], language: str) -> Hedge:
    phrase = re.sub(r"(?<!\.)\.$", "", statistics.mode(rating.text for rating in ratings))
    value = round(statistics.median(rating.value for rating in ratings), 4)
    adverb = False
    if language == "en":
        # Surveys capitalise their terms, and here they stand inside a sentence.
        phrase = re.sub(
            r"\b[A-Z][a-z]+\b|\bA\b", lambda word: word[0].lower(), phrase.lower() if phrase.isupper() else phrase
        )
        phrase = re.sub(r"\bi\b", "I", phrase)
        known = [h for h in load_map().hedges if h.written and halves(h.phrase) == halves(phrase)]
        if known and not re.search(r"…|\.\.\.|\{\}", phrase):
            # The bundled map knows where these words go. One that can end a sentence fits every sentence.
            best = min(known, key=lambda hedge: (bool(hedge.lead), hedge.adverb))
            phrase, adverb = best.phrase, best.adverb
    return Hedge(phrase=phrase, value=value, source="ratings", ratings=len(ratings), adverb=adverb)


def _hedges_in(ratings: Sequence[Rating], language: str, finder: "Model | None", reading: Reading) -> list[Rating]:
    sentences = list(dict.fromkeys(rating.text for rating in ratings))
    if finder:
        phrases = _found_by_model(sentences, finder)
    elif language == "en":
        phrases = list(map(_found_by_map, sentences))
    else:
        raise reading.error("to find the hedges in sentences that are not English, name a model with --model.")
    phrase_of = dict(zip(sentences, phrases, strict=True))
    for rating in ratings:
        if not phrase_of[rating.text]:
            reading.leave_out("no one hedge found", f"'{rating.text:.60}'")
    found = [Rating(phrase, rating.value) for rating in ratings if (phrase := phrase_of[rating.text])]
    if not found:
        raise reading.error("no hedge was found in its sentences. Rate phrases instead, or try another --model.")
    return found


def _found_by_map(sentence: str) -> str | None:
    """None for several hedges too, since the rating is of neither."""
    cues = find_cues(sentence, load_map())
    if len(cues) == 1:
        # "Might be" is part of its sentence's verb, and cannot be moved to another.
        return None if cues[0].hedge.plain else " ".join(cues[0].words)
    whole = as_one_phrase(cues, load_map())
    return whole.phrase if whole else None


def _found_by_model(sentences: Sequence[str], finder: "Model") -> list[str | None]:

    prompts = [[{"role": "user", "content": FIND_THE_HEDGE.format(text=as_data(each))}] for each in sentences]
    replies = [
        each.strip(' \n."“”*') for each in finder.short_replies(prompts, [0] * len(prompts), 0, "Finding hedges")
    ]
    # Only words that were rated may enter the map, and not the whole claim.
    return [
        reply
        if has_content(reply)
        and reply != "NONE"
        and reply.casefold() in sentence.casefold()
        and len(reply) < len(sentence) - 1
        else None
        for reply, sentence in zip(replies, sentences, strict=True)
    ]
