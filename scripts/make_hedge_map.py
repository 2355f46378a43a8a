"""Write the bundled hedge map: `python scripts/make_hedge_map.py DATA`.

DATA, or its `hedge-surveys`, is a folder with `capphrase_absolute_judgements.csv` (`data/absolute_judgements.csv` of
adamkucharski/CAPphrase) and `zonination_probly.csv` (`probly.csv` of zonination/perceptions).

A phrase filed under a survey's term takes the median of that term's ratings. One filed under a number is
model-labelled: a language model wrote it and placed it among the anchors, and no person has rated it.
"""

import csv
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from rlmf.hedges.map import BUNDLED, CLAIM, Hedge, HedgeMap

CREDIT = (
    "Kucharski 2026, CAPphrase (DOI 10.5281/zenodo.18750055, github.com/adamkucharski/CAPphrase), CC BY 4.0: "
    "ratings by online quiz takers.",
    "Zoni Nation 2015, Perceptions of Probability (github.com/zonination/perceptions), MIT: ratings by Reddit users.",
    "A survey value is the median of both surveys' ratings of the term. The words around a term are not the surveys'.",
)

# A claim at 0.05 is still the best guess. So a low term is said of the guess being right, and never of the claim.
# A phrase with no … is an adverb. The first phrase of a bin that ends a sentence is the bin's fixed one.
WRITTEN: dict[str | float, str] = {
    0.02: "…, but that's a wild guess | …, though that's a shot in the dark | …, but I'm guessing blindly"
    " | my wild guess is that … | my blind guess is that …",
    0.07: "…, but that's a pure guess | …, though that's a long shot | …, but I have almost nothing to go on"
    " | as a pure guess, I'd say …",
    "remote chance": "my best guess is that …, though there's only a remote chance I'm right",
    0.12: "…, but that's only a guess | …, though I have very little to go on | …, but I'm not at all sure"
    " | I can only guess that …",
    "little chance": "I'd guess …, though there's little chance I'm right",
    "chances are slight": "my best guess is that …, though the chances are slight that I'm right",
    0.17: "…, but I'm mostly guessing | …, though I'm very unsure | …, but I could easily be wrong"
    " | my rough guess is that … | if I had to guess, I'd say …",
    0.22: "…, but I'm far from sure | …, though I have little to go on | …, at a guess | I'd hazard a guess that …"
    " | my tentative guess is that …",
    0.27: "…, but I'm really not sure | …, though I may well be wrong | …, but don't rely on that"
    " | my best guess is that … | I'd guess …",
    0.32: "…, but I'm not confident | …, though I have my doubts | …, but that's just a hunch | my hunch is that …"
    " | my guess is that …",
    0.37: "…, but I'm not sure | …, though I'm unsure | …, but that needs checking | possibly"
    " | I think …, but I'm not sure | I have a vague sense that …",
    0.42: "…, but I'm not certain | …, though I can't be sure | …, but I can't vouch for that | perhaps",
    "may happen": "it may be that …",
    "might happen": "it might be that …",
    "could happen": "it could be that …",
    0.47: "…, but I could be wrong | …, though I may be mistaken | …, but I wouldn't bet on it"
    " | I have a feeling that … | I'd tentatively say …",
    0.52: "…, but I'm only half sure | …, though it could go either way | …, but it's a toss-up | quite possibly"
    " | I lean towards thinking …",
    "about even": "I'd say …, though the odds are only about even",
    0.57: "…, I suspect | …, unless I'm misremembering | …, but it's worth checking | I'm inclined to think …"
    " | I suspect that … | my impression is that …",
    0.62: "…, I'd say | …, as far as I can tell | …, if memory serves | it seems that … | I'd say …",
    "better than even": "the odds are better than even that …",
    "realistic possibility": "it's a realistic possibility that …",
    0.67: "…, I think | …, if I remember correctly | …, as far as I recall | I think … | there's a good chance that …",
    0.72: "…, as far as I know | …, to my knowledge | my understanding is that …",
    "we believe": "…, I believe | I believe …",
    "probably": "…, probably | probably",
    "likely": "it's likely that …",
    "probable": "it's probable that …",
    0.77: "…, unless I'm mistaken | …, I'm reasonably sure | I'm reasonably sure that …",
    0.82: "…, I'm fairly sure | …, most likely | …, I'm pretty sure | most likely | I'm fairly sure that …"
    " | I'm fairly confident that …",
    "very good chance": "there's a very good chance that …",
    0.87: "…, very likely | …, in all likelihood | …, I'm quite sure | very likely | I'm quite sure that …"
    " | I'm confident that …",
    0.92: "…, I'm almost sure | …, I have little doubt | …, in all probability | I'm very confident that …"
    " | I have little doubt that …",
    "highly likely": "it's highly likely that …",
    "almost certainly": "…, almost certainly | almost certainly",
    "almost certain": "…, I'm almost certain | I'm almost certain that …",
    0.97: "…, I'm virtually certain | I'm sure that …",
}

# Recognised and never written. After = stands what takes a phrase's place in the bare assertion.
READ: dict[str | float, str] = {
    "almost no chance": "there's almost no chance that …",
    "highly unlikely": "it's highly unlikely that … | is highly unlikely to be = is",
    "improbable": "it's improbable that …",
    "unlikely": "it's unlikely that … | is unlikely to be = is | are unlikely to be = are",
    "we doubt": "I doubt that …",
    0.1: "I have no idea | I don't know | I'm just guessing | I'm only guessing | just a guess | that's just a guess",
    0.3: "I'm guessing | I guess | I'm not very sure | I'm not too sure | I don't remember | I don't recall"
    " | conceivably | my guess would be | my best guess would be",
    0.4: "maybe | it's possible that … | there's a chance that … | I'm uncertain | I can't be certain"
    " | I can't say for sure | I don't know for sure | I can't confirm | it's unclear"
    " | I might be wrong | I may be wrong",
    "may happen": "may be = is | may have been = was",
    "might happen": "might be = is | might have been = was | might have = has | might = will",
    "could happen": "could be = is | could have been = was",
    0.5: "I'm not entirely sure | I'm not completely sure | I'm not totally sure | I'm not entirely certain"
    " | I'm not completely certain | I'm not 100% sure | I'm not 100% certain | I'm not quite sure | I suppose"
    " | supposedly | allegedly | I could be mistaken",
    0.6: "seems to be = is | seem to be = are | appears to be = is | appear to be = are | it appears that …"
    " | it seems to be = it is | it appears to be = it is"
    " | it seems like … | apparently | presumably | reportedly | I assume | I imagine | I reckon | I seem to recall",
    0.67: "if I recall correctly | if I remember right | from what I recall | from what I remember | IIRC"
    " | I don't think = it is not true that | I don't believe = it is not true that",
    0.72: "to the best of my knowledge | as far as I'm aware | if I'm not mistaken | AFAIK | chances are",
    "likely": "likely | is likely to be = is | are likely to be = are | it seems likely that …",
    0.82: "I'm fairly certain | I'm pretty certain | I'm pretty confident | quite likely | it's most likely that …",
    0.87: "it's very likely that … | most probably | very probably",
    "highly likely": "highly likely",
    "almost certain": "it's almost certain that …",
    1.0: "definitely | certainly | undoubtedly | without a doubt | I'm certain | I'm absolutely sure"
    " | I'm absolutely certain | there's no doubt that …",
}


def survey_ratings(folder: Path) -> dict[str, list[float]]:
    """Every rating of each term in both surveys, from 0 to 100."""
    ratings = defaultdict(list)
    with (folder / "capphrase_absolute_judgements.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            ratings[row["term"].lower()].append(float(row["probability"]))
    with (folder / "zonination_probly.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            for term, rating in row.items():
                ratings[term.lower()].append(float(rating))
    return dict(ratings)


def make_map(data: Path) -> HedgeMap:
    """The phrases above with their values. `data` is the surveys' folder, or the one above it."""
    ratings = survey_ratings(data / "hedge-surveys" if (data / "hedge-surveys").is_dir() else data)
    hedges = []
    for table in (WRITTEN, READ):
        for key, phrases in table.items():
            origin: dict[str, object] = {"value": key, "source": "model-labelled"}
            if isinstance(key, str):
                median = statistics.median(ratings[key]) / 100
                origin = {"value": median, "source": "survey", "term": key, "ratings": len(ratings[key])}
            for entry in phrases.split(" | "):
                phrase, _, plain = entry.partition(" = ")
                written = table is WRITTEN
                use = {"phrase": phrase, "plain": plain, "written": written, "adverb": written and CLAIM not in phrase}
                hedges.append(Hedge.model_validate(origin | use))
    return HedgeMap(title="english", credit=CREDIT, unknown="confidence unknown", hedges=tuple(hedges))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    make_map(Path(sys.argv[1])).save(BUNDLED)
