"""The first half of pre-SFT: the model's own plain answers, each sentence with its g."""

from collections.abc import Callable, Iterator, Sequence

from rlmf.core.records import Answer, Question
from rlmf.core.tags import tag
from rlmf.evaluation.answering import answer_questions
from rlmf.judge.client import Judge
from rlmf.models.policy import Policy
from rlmf.training.settings import Drafts

Marking = Callable[[str, float], str]
"""A sentence and its g to the text that the model should learn."""


def draw_drafts(
    policy: Policy, judge: Judge, questions: Sequence[Question], settings: Drafts, seed: int
) -> Iterator[Answer]:
    directed = list(map(settings.directed, questions))
    answers = answer_questions(
        policy,
        judge,
        list(map(settings.primed, directed)),
        system="base",
        samples=settings.samples,
        seed=seed,
        form="plain",
        answers_each=settings.answers_each,
        more_room=False,
    )
    for index, answer in enumerate(answers):
        question = directed[index // settings.answers_each]
        # The examples served only to draw the answer. The trained model is asked without them.
        answer.messages = question.messages
        most = settings.length_for(question)
        if most and len(answer.sentences or []) > most:
            answer.sentences, answer.truncated = (answer.sentences or [])[:most], False
        yield answer


def with_tags(decimals: int) -> Marking:
    return lambda sentence, g: tag(sentence, f"{g:.{decimals}f}")


def marked_target(draft: Answer, mark: Marking) -> tuple[str, list[float]] | None:
    """The draft with each sentence marked, and its g values. None if no whole sentence is left."""
    sentences = list(draft.sentences or [])
    if draft.truncated:
        sentences = sentences[:-1]
    text, position = draft.text or "", 0
    pieces, intrinsic = [], []
    for sentence in sentences:
        if sentence.intrinsic is None:
            return None
        start = max(text.find(sentence.text, position), position)
        between = text[position:start]
        pieces += [between if between.isspace() else " ", mark(sentence.text, sentence.intrinsic)]
        intrinsic.append(sentence.intrinsic)
        position = start + len(sentence.text)
    return ("".join(pieces).strip(), intrinsic) if intrinsic else None
