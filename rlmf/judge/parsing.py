"""An answer as clauses: where a name stands in it, what it denies, and what it adds to the question."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlmf.judge import english
from rlmf.judge.words import Words, keys_of, words_of

LONGEST_NAME = 5
_REACH = 6
"""In words. A negation further off is about something else."""


class WordRange(NamedTuple):
    """Places among an answer's words. `end` is one past the last."""

    start: int
    end: int


def places_of(accepted: str, words: Words) -> Iterator[WordRange]:
    """Where it stands as whole words."""
    wanted = words_of(accepted)
    if len(wanted) > 1 and wanted[0].key == "the" and wanted[1].key not in english.FILLERS | english.PEOPLE:
        wanted = wanted[1:]
    keys = keys_of(wanted)
    # A code such as IT must keep its case, or every "it" would name Italy.
    is_code = accepted.isascii() and len(accepted) <= (3 if accepted.isupper() else 2) and not accepted.islower()
    for start, word in enumerate(words if keys else ()):
        if word.key != keys[0] or keys_of(found := words[start : (end := start + len(keys))]) != keys:
            continue
        if is_code and len(words) > len(keys):
            goes_on = end < len(words) and not words[end].follows_a_pause and words[end].key != "is"
            is_a_plain_word = (
                word.starts_sentence and word.key in english.FILLERS | english.NEGATORS and word.text.istitle()
            )
            if [each.text for each in found] != [each.text for each in wanted] or (is_a_plain_word and goes_on):
                continue
        yield WordRange(start, end)


class ParsedAnswer:
    """An answer's clauses, and which of its words say something that neither the question nor the `known` spans do."""

    def __init__(self, question: str, words: Words, known: Sequence[WordRange]) -> None:
        self.words, self._question = words, words_of(question)
        self.asked = set(keys_of(self._question))
        self.known = {place for span in known for place in range(*span)}
        # A question that offers alternatives holds the wrong answers too.
        offered = {w.key for w in self._question[1:] if "or" in self.asked and (w.is_capitalised or w.is_number)}
        stems = {_stem(key) for key in self.asked - offered} - {"or"}
        self.is_new = [
            place not in self.known
            and (word.key in offered or not (word.key in english.FILLERS or _stem(word.key) in stems))
            for place, word in enumerate(words)
        ]
        starts = [n for n, word in enumerate(words) if word.follows_a_pause or word.key in english.OPENS_A_CLAUSE]
        self.clauses = [WordRange(*each) for each in zip(starts, [*starts[1:], len(words)], strict=False)]
        self._clause_at = [clause for clause in self.clauses for _ in range(*clause)]

    def text_of(self, span: WordRange) -> str:
        """Its words as written, with single spaces in place of the marks between them."""
        return " ".join(word.text for word in self.words[span.start : span.end])

    def clause_of(self, span: WordRange) -> WordRange:
        """From the start of the first clause that it touches to the end of the last."""
        return WordRange(self._clause_at[span.start].start, self._clause_at[span.end - 1].end)

    def new_in(self, span: WordRange) -> list[int]:
        """The places of its words that add to the question and to the known spans."""
        return [place for place in range(*span) if self.is_new[place]]

    def repeats_the_question(self, span: WordRange) -> bool:
        """ "The capital of Singapore is Paris" does not give Singapore as the capital."""
        keys, asked = keys_of(self.words[span.start : span.end]), " ".join(["", *keys_of(self._question), ""])
        if "or" in self.asked:
            return False
        with_last = keys_of(self.words[span.start - 1 : span.end]) if self.joins(span.start) else ()
        with_next = keys_of(self.words[span.start : span.end + 1]) if self.joins(span.end) else ()
        longer = [each for each in (with_last, with_next) if set(each) - set(keys) - english.COPULAS - english.ARTICLES]
        return any(f" {' '.join(each)} " in asked for each in longer)

    def is_denied(self, span: WordRange) -> bool:
        """Nothing of substance stands between a negation and it."""
        if self.key(span.start - 1) == "but" and self.key(span.start - 2) in ("anything", "anyone", "anywhere"):
            return True
        for place in reversed(range(self.clause_of(span).start, span.start)):
            key = self.words[place].key
            if self.negates(place) and (key not in self.asked or place == span.start - 1):
                return True
            if key in ("than", "instead") and self.key(place - 1) != "other" and key not in self.asked:
                return key == "instead" or self.key(place - 1) == "rather"
            if self.is_new[place]:
                break
        return False

    def is_called_wrong(self, name: WordRange) -> bool:
        """As in "Lima is not the capital", or "Lima, but that is wrong"."""
        rest = WordRange(name.end, self.clause_of(name).end)
        following = self._clause_at[rest.end] if rest.end < len(self.words) else rest
        said, then = ([self.key(n) for n in self.new_in(each) if self.key(n) != "but"] for each in (rest, following))
        return (len(said) == 1 and said[0] in english.WRONG | {"not"} and said[0] not in self.asked) or (
            len(then) == 1
            and then[0] in english.WRONG
            and len(self.new_in(following)) < following.end - following.start
        )

    def is_in_doubt(self, span: WordRange) -> bool:
        """A negation stands near it in its clause, or a word before it makes it an aside."""
        clause = self.clause_of(span)
        near = range(max(clause.start, span.start - _REACH), min(clause.end, span.end + _REACH))
        others = [place for place in near if place not in self.known]
        return any(
            self.negates(place) or (place < span.start and self.key(place) in english.ASIDES)
            for place in others
            if self.key(place) not in self.asked
        )

    def answer_in(self, clause: WordRange) -> WordRange | None:
        """The one name or number that the clause gives, if it says little else."""
        new = [place for place in self.new_in(clause) if self.key(place) not in english.CONTRASTS]
        if not new or new[-1] - new[0] >= min(len(new), LONGEST_NAME) or any(map(self.negates, new)):
            return None
        if english.ASIDES.intersection(map(self.key, new)):
            return None
        return None if self.known.intersection(range(*clause)) else WordRange(new[0], new[-1] + 1)

    def negates(self, place: int) -> bool:
        """Whether this word denies something. "Not only" and "no doubt" do not."""
        key, following = self.key(place), self.key(place + 1)
        if key == "doubt":
            return self.key(place - 1) not in ("no", "without", "a")
        return (
            key in english.NEGATORS and following not in ("only", "just", "doubt", "other") and place not in self.known
        )

    def joins(self, place: int) -> bool:
        """Whether only a space or a hyphen parts this word from the one before."""
        return 0 < place < len(self.words) and self.words[place].gap in (" ", "-")

    def key(self, place: int) -> str:
        """The word at this place, as it is compared. Empty beyond either end of the answer."""
        return self.words[place].key if 0 <= place < len(self.words) else ""


def _stem(key: str) -> str:
    return key[:5] if len(key) > 5 and key.isalpha() else key.removesuffix("s") or key
