"""Logged answers under a run's read-out, `p_correct` and threshold."""

import logging
from collections.abc import Sequence

from rlmf.core.records import Answer, Question, Sentence
from rlmf.evaluation.scoring import plain_answer
from rlmf.readouts.table import STATED
from rlmf.replies import Reply
from rlmf.scorer import Scorer
from rlmf.support.errors import UserError
from rlmf.support.progress import in_batches

logger = logging.getLogger(__name__)

_ANSWERS_AT_ONCE = 32
_WITHOUT_THE_RUN = (
    "For logs, leave out --run: passages are checked by the judge alone, and --model NAME --base-url URL draws samples."
)


def read_by(scorer: Scorer, answers: Sequence[Answer]) -> list[Answer]:
    """Each keeps its own text. One that the model cannot read has no confidence, and is below any threshold."""
    unread = Reply(below_threshold=None if scorer.threshold is None else True)
    replies = [unread] * len(answers)
    places = [place for place, answer in enumerate(answers) if answer.question.strip() and plain_answer(answer)]
    failures = []
    for batch in in_batches(f"Confidence of {scorer.name}", places, "answers", _ANSWERS_AT_ONCE):
        for place, reply in zip(batch, _replies(scorer, [answers[place] for place in batch]), strict=True):
            if reply.failure:
                failures.append(f"The first has the id {answers[place].id}: {reply.failure}")
            else:
                replies[place] = reply
    if failures and len(failures) == len(places):
        raise UserError(f"{scorer.name} could read none of the {len(places)} responses. {failures[0]}")
    if failures:
        logger.warning("%d responses have no confidence, as the model refused them. %s", len(failures), failures[0])
    if scorer.threshold is not None:
        below = sum(bool(reply.below_threshold) for reply in replies)
        on = f"{scorer.threshold:.2f} on {scorer.threshold_on}"
        logger.info("%d of %d responses are below the threshold of %s, %s.", below, len(answers), scorer.name, on)
    return list(map(_with_reply, answers, replies))


def _replies(scorer: Scorer, answers: Sequence[Answer]) -> list[Reply]:
    try:
        return scorer.score_many(list(map(_asked, answers)), list(map(plain_answer, answers)))
    except UserError as error:
        if not scorer.model.endpoint:
            raise
        raise UserError(f"{error}\n{_WITHOUT_THE_RUN}") from error


def _asked(answer: Answer) -> Question:
    """What tools returned for earlier questions is no turn that a `Scorer` takes."""
    turns = [turn for turn in answer.messages or [] if turn.get("role") in ("system", "user", "assistant")]
    return Question(question=answer.question, context=answer.context, choices=answer.choices, messages=turns or None)


def _with_reply(answer: Answer, reply: Reply) -> Answer:
    update: dict[str, object] = {"p_correct": reply.p_correct, "below_threshold": reply.below_threshold}
    if reply.sentences:
        g = {sentence.text: sentence.intrinsic for sentence in answer.sentences or []}
        update |= {
            "sentences": [Sentence(each.text, each.confidence, g.get(each.text)) for each in reply.sentences],
            "expressed_by": "tags" if reply.readout in STATED else "tokens",
            "readout": reply.readout,
            "readouts": None,
            "word_logprobs": None,
        }
    return answer.model_copy(update=update)
