"""Gold answers that name a choice by its letter or number, to that choice's text."""

from collections.abc import Sequence
from string import ascii_uppercase

from rlmf.core.records import Question
from rlmf.data.formats.rows import Reading


def resolve_choices(questions: Sequence[Question], reading: Reading) -> None:
    """In place: each gold answer becomes its choice's text, and blank choices are then dropped."""
    _resolve(questions, reading)
    for question in questions:
        if question.choices:
            question.choices = list(filter(None, question.choices))


def _resolve(questions: Sequence[Question], reading: Reading) -> None:
    """The whole file decides, because in one row "2" may be both a choice's text and another's number."""
    keyed = [(question, question.choices) for question in questions if question.choices and question.gold]
    marks = [(gold, choices) for question, choices in keyed for gold in question.gold]
    first: int | None = reading.settings.first_choice
    if first is None and all(gold in choices for gold, choices in marks):
        return
    if all(_is_a_number(gold) and int(gold) <= len(choices) for gold, choices in marks):
        first = _first_number(marks, reading) if first is None else first
    all_letters = all(_by_letter(gold, choices) for gold, choices in marks)
    for question, choices in keyed:
        resolved = []
        for gold in question.gold:
            by_text = next((choice for choice in choices if choice.casefold() == gold.casefold()), None)
            if first is not None and _is_a_number(gold) and 0 <= int(gold) - first < len(choices):
                by_text = choices[int(gold) - first]
            choice = (None if all_letters else by_text) or _by_letter(gold, choices)
            if not choice:
                raise reading.error(
                    f"the answer {gold!r:.60} to {question.question!r:.60} is none of its choices. Give its text or "
                    "letter, or for a number pass --set data.first_choice=0 or 1."
                )
            resolved.append(choice)
        question.gold = resolved


def _is_a_number(gold: str) -> bool:
    return gold.isdecimal() and len(gold) < 10


def _by_letter(gold: str, choices: Sequence[str]) -> str | None:
    return dict(zip(ascii_uppercase, choices, strict=False)).get(gold.strip("().").upper())


def _first_number(marks: Sequence[tuple[str, Sequence[str]]], reading: Reading) -> int:
    from_zero = any(int(gold) == 0 for gold, _ in marks)
    if from_zero == any(int(gold) == len(choices) for gold, choices in marks):
        raise reading.error(
            "the answers number the choices, and may count from 0 or from 1. "
            "Give their letters, or pass --set data.first_choice=0 or 1."
        )
    return 0 if from_zero else 1
