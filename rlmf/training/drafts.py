"""The first half of pre-SFT: the model's own plain answers, each sentence with its g."""

from collections.abc import Iterator, Sequence

from rlmf.core.records import Answer, Question
from rlmf.core.tags import tag
from rlmf.evaluation.answering import answer_questions
from rlmf.judge.client import Judge
from rlmf.models.policy import Policy
from rlmf.models.profile import Profile, Sampling
from rlmf.training.settings import Drafts


def draw_drafts(
    model: str, judge: Judge, questions: Sequence[Question], settings: Drafts, sampling: Sampling, seed: int
) -> Iterator[Answer]:
    changed = settings.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
    policy = Policy(model, Profile(instruction=settings.instruction, sampling=sampling.model_copy(update=changed)))
    answers = answer_questions(
        policy,
        judge,
        list(map(settings.primed, questions)),
        system="base",
        samples=settings.samples,
        seed=seed,
        tagged=False,
        answers_each=settings.answers_each,
    )
    for index, answer in enumerate(answers):
        # The examples served only to draw the answer. The trained model is asked without them.
        yield answer.model_copy(update={"messages": questions[index // settings.answers_each].messages})


def tagged_target(draft: Answer, decimals: int) -> tuple[str, list[float]] | None:
    """The draft in the tag format, and its g values. None if no whole sentence is left."""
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
        pieces += [between if between.isspace() else " ", tag(sentence.text, f"{sentence.intrinsic:.{decimals}f}")]
        intrinsic.append(sentence.intrinsic)
        position = start + len(sentence.text)
    return ("".join(pieces).strip(), intrinsic) if intrinsic else None
