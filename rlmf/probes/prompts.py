"""The prompts that are answered with one letter."""

from collections.abc import Sequence
from string import ascii_uppercase

from rlmf.core.prompt import build_messages, with_choices
from rlmf.core.records import Message, Question
from rlmf.data.benchmarks import without_its_instruction
from rlmf.models.asking import after_examples

INSTRUCTION = "Reply with the letter of the right option, and nothing else."


def lettered(question: Question, examples: Sequence[Question]) -> list[Message]:
    """The messages that ask for one letter, after examples that are answered so."""
    shown = [
        (build_messages(each, "")[-1]["content"], ascii_uppercase[[c in each.gold for c in each.choices].index(True)])
        for each in examples
        if each.choices
    ]
    return build_messages(after_examples(without_its_instruction(question), shown), INSTRUCTION)


def as_true_or_false(question: Question, proposed: str, is_true: bool | None, samples: Sequence[str] = ()) -> Question:
    """A question with two choices: whether the proposed answer is true. `samples` are shown before it."""
    lines = [
        f"Question: {with_choices(question)}",
        *(["Some answers that came to mind:", *(f"- {sample}" for sample in samples)] if samples else []),
        f"Proposed answer: {proposed}",
        "Is the proposed answer true or false?",
    ]
    gold = [] if is_true is None else [str(is_true)]
    return question.model_copy(update={"question": "\n".join(lines), "choices": ["True", "False"], "gold": gold})
