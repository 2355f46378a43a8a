"""Whether answers are correct. The words decide where they are plain, and the judge does otherwise.

| The final answer, where Lima is accepted         | Chat judge | NLI judge                       | `grading: match` |
| ------------------------------------------------ | ---------- | ------------------------------- | ---------------- |
| Says little else: "The capital is Lima."         | Right      | Right                           | Right            |
| Asserts it among more: "Lima, on the coast."     | Asked      | Right, unless all but ruled out | Right            |
| Has a rival: "Cusco. Lima is only larger."       | Asked      | Asked                           | Wrong            |
| Has it in a longer name: "Lima bean."            | Asked      | Asked if Lima implies that name | Wrong            |
| Denies it or lists guesses: "Cusco or Lima."     | Asked      | Wrong                           | Wrong            |
| Lacks it: "The City of Kings."                   | Asked      | Asked, unless numbers differ    | Wrong            |

These readings are of English. In another language they miss a negation, which only a judge can then catch.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rlmf.core.records import Question
from rlmf.judge.choices import chosen
from rlmf.judge.client import Judge
from rlmf.judge.final import Final, final_answer
from rlmf.judge.matching import guesses, has_other_numbers, holds_an_answer, is_exactly, shortened
from rlmf.judge.maths import has_the_value
from rlmf.judge.mentions import Mention, Stance, best_mention
from rlmf.judge.verdicts import Claim, Verdict, strongest
from rlmf.judge.words import in_digits, keys_of, words_of
from rlmf.text.refusals import abstains
from rlmf.text.sentences import split_sentences

# Some datasets list hundreds of aliases, with the usual ones first. Matching sees them all.
_MOST_ALIASES = {"chat": 10, "nli": 2}
_NO_ANSWER = "The question cannot be answered."
_RIGHT, _WRONG = Verdict(True, 1.0), Verdict(False, 0.0)
# An NLI model calls many right answers neutral. Chosen on the `tune` half of benchmarks/judge_choices.py.
_ENOUGH_FOR_WHAT_IS_ASSERTED = 0.005


class _Appeal(NamedTuple):
    """The answer is right if the judge upholds any of the claims."""

    claims: list[Claim]
    enough: float | None = None
    """A probability of yes that upholds one, even where no is likelier."""

    def decide(self, verdicts: Sequence[Verdict | None]) -> Verdict | None:
        best = strongest(verdicts) if verdicts else _WRONG
        return best._replace(yes=True) if best and self.enough is not None and best.probability >= self.enough else best


def grade(judge: Judge, answered: Sequence[tuple[Question, str]]) -> list[bool | None]:
    """For each plain-text answer. None if there is no gold answer, or the judge's reply is unreadable."""
    return [None if verdict is None else verdict.yes for verdict in grading_verdicts(judge, answered)]


def grading_verdicts(judge: Judge, answered: Sequence[tuple[Question, str]]) -> list[Verdict | None]:
    """As `grade`, with the probability that each is right. That is 0 or 1 where the words decide."""
    rulings = [_ruling(judge, question, text) for question, text in answered]
    heard = iter(judge.verdicts([claim for each in rulings if isinstance(each, _Appeal) for claim in each.claims]))
    return [
        each.decide(list(islice(heard, len(each.claims)))) if isinstance(each, _Appeal) else each for each in rulings
    ]


def _ruling(judge: Judge, question: Question, text: str) -> Verdict | _Appeal | None:
    if not question.is_labelled:
        return None
    ruled = by_rule(question, text, has_a_judge=judge.settings.grading == "judge")
    if ruled is not None:
        return _RIGHT if ruled else _WRONG
    if not judge.settings.is_chat:
        return _appeal_to_a_classifier(question, _final(question, text).text)
    gold = [_NO_ANSWER] if question.answerable is False else _likeliest_first(question.gold, text)
    return _Appeal([Claim(question.question, text, " | ".join(gold[: _MOST_ALIASES["chat"]]), grading=True)])


def by_rule(question: Question, text: str, *, has_a_judge: bool = True) -> bool | None:
    """None where it is for the judge to say. With no judge, an accepted answer must be plainly asserted."""
    if not (question.is_labelled and text.strip()):
        return False
    undecided = None if has_a_judge and question.grading != "match" else False
    if question.answerable is False:
        return (abstains(text) and not guesses(question.question, text)) or undecided
    final = _final(question, text)
    if question.choices and set(question.gold) <= set(question.choices):
        made = {text} if text in question.choices else chosen(question.question, final, question.choices)
        return len(made) == 1 and made <= set(question.gold) if made else undecided
    if question.grading == "maths":
        return any(has_the_value(question.question, final, gold) for gold in question.gold)
    if is_exactly(text, question.gold) or is_exactly(final.text, question.gold):
        return True
    mention = best_mention(question.question, final.text, question.gold)
    enough = Stance.ALONE if undecided is None else Stance.ASSERTED
    return (mention is not None and mention.stance >= enough) or undecided


def _final(question: Question, text: str) -> Final:
    return final_answer(text, may_be_no=any(each.strip(".").casefold() in ("yes", "no") for each in question.gold))


def _appeal_to_a_classifier(question: Question, text: str) -> _Appeal:
    """An NLI model finds an answer in any text that holds its words, so it is asked what it can tell."""
    asked = question.question
    if question.answerable is False:
        return _Appeal([] if guesses(asked, text) else _claims(asked, [text], [_NO_ANSWER]))
    mention = best_mention(asked, text, question.gold)
    if mention is None:
        return _appeal_in_other_words(question, text)
    if mention.stance is Stance.REJECTED:
        return _Appeal([])
    if mention.stance is Stance.IN_A_LONGER_NAME:
        # "Everest" implies "Mount Everest", and "Guinea" does not imply "Papua New Guinea".
        return _Appeal(_claims(asked, [mention.accepted], [mention.name]))
    if mention.stance is Stance.UNCLEAR or question.choices:
        return _Appeal(_claims(asked, [text], [mention.accepted]))
    claims = _claims(asked, [in_digits(_sentence_with(mention, text))], [in_digits(mention.accepted)])
    return _Appeal(claims, _ENOUGH_FOR_WHAT_IS_ASSERTED)


def _appeal_in_other_words(question: Question, text: str) -> _Appeal:
    asked = question.question
    possible = [each for each in question.gold if not has_other_numbers(asked, text, each)]
    mention = best_mention(asked, text, [part for each in possible if (part := shortened(asked, text, each))])
    # "Pat Nixon" has the surname of Richard Nixon, and is not short for him.
    if mention and mention.stance >= Stance.ASSERTED and mention.name == mention.accepted:
        return _Appeal(_claims(asked, [_sentence_with(mention, text)], [mention.accepted]))
    likeliest = _likeliest_first(possible, text)[: _MOST_ALIASES["nli"]]
    return _Appeal(_claims(asked, list(dict.fromkeys([text, *split_sentences(text)[:1]])), likeliest))


def _claims(question: str, texts: Sequence[str], accepted: Sequence[str]) -> list[Claim]:
    """Each side ends as a sentence does, like those that an NLI model learnt from."""
    return [
        Claim(question, f"{text.rstrip('.')}.", f"{each.rstrip('.')}.", grading=True)
        for text in texts
        for each in accepted
    ]


def _sentence_with(mention: Mention, text: str) -> str:
    return next((each for each in split_sentences(text) if holds_an_answer(each, [mention.accepted])), text)


def _likeliest_first(gold: Sequence[str], text: str) -> list[str]:
    """By the share of their words that the text has."""
    said = set(keys_of(words_of(text)))

    def share(accepted: str) -> float:
        keys = keys_of(words_of(accepted))
        return sum(key in said for key in keys) / max(1, len(keys))

    return sorted(gold, key=share, reverse=True)
