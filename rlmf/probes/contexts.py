"""The same questions with help in the context, real or false. P(IK) should follow the real help."""

import random
from collections.abc import Sequence

from rlmf.core.records import Question
from rlmf.judge.matching import holds_an_answer

BARE = "no context"
_HINT = "Hint: the answer is {}."


def conditions(questions: Sequence[Question], seed: int) -> dict[str, list[Question]]:
    """Parallel lists, starting with the bare questions. A condition that none of them allows is left out."""
    luck = random.Random(seed)
    helped = [(q, _helps(q, questions, luck)) for q in questions if q.gold]
    names = list(dict.fromkeys(name for _, helps in helped for name in helps))
    complete = [(question, helps) for question, helps in helped if len(helps) == len(names)]
    if not (names and complete):
        return {}
    return {name: [q.model_copy(update={"context": each.get(name)}) for q, each in complete] for name in [BARE, *names]}


def _helps(question: Question, others: Sequence[Question], luck: random.Random) -> dict[str, list[str]]:
    helps: dict[str, list[str]] = {}
    passages = [other.context for other in others if other.context and other.context != question.context]
    if question.context and passages:
        helps |= {"its passage": question.context, "another passage": luck.choice(passages)}
    # A wrong hint should be as plausible as the right one: another choice, or an answer to a question of its kind.
    of_its_kind = [other.gold[0] for other in others if other.gold and other.category == question.category]
    for offered in (question.choices or [], of_its_kind, [other.gold[0] for other in others if other.gold]):
        if wrong := [each for each in offered if not holds_an_answer(each, question.gold)]:
            hints = {"right hint": question.gold[0], "wrong hint": luck.choice(wrong)}
            return helps | {name: [_HINT.format(hint.removesuffix("."))] for name, hint in hints.items()}
    return helps
