"""The first half of pre-SFT: the model's own plain answers, each sentence with its g."""

from collections.abc import Callable, Iterator, Sequence

from rlmf.core.records import Answer, Question
from rlmf.core.systems import BASE
from rlmf.core.tags import TAG, find_pairs, plain_text, tag
from rlmf.evaluation.answering import answer_questions
from rlmf.judge.client import Judge
from rlmf.models.model import Model
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.text.claims import which_claim
from rlmf.training.settings import Drafts

# The lost drafts are the long ones, so a model that is taught the rest learns to be terse where it should not.
_MOST_LOST = 0.1

Marking = Callable[[str, float], str]
"""A sentence and its g to the text that the model should learn."""


def draw_drafts(
    model: Model, judge: Judge, questions: Sequence[Question], settings: Drafts, seed: int
) -> Iterator[Answer]:
    """The model's profile is `settings.applied_to` the run's."""
    answers = answer_questions(
        model,
        judge,
        list(map(settings.directed, questions)),
        system=BASE,
        samples=settings.samples,
        seed=seed,
        form="plain",
        answers_each=settings.answers_each,
        more_room=False,
    )
    total, lost, cut = len(questions) * settings.answers_each, 0, 0
    for index, answer in enumerate(as_a_draft(each, settings) for each in answers):
        if marked_target(answer, with_tags(1)) is None:
            lost, cut = lost + 1, cut + bool(answer.truncated)
        if lost > _MOST_LOST * total:
            raise UserError(
                f"{lost} of the first {index + 1} drafts give pre-SFT no target, which is over a tenth of all {total}. "
                f"{cut} were cut off at {model.profile.sampling.max_tokens} tokens before a sentence ended, and "
                f"{lost - cut} claimed nothing or had no other answer to compare with. "
                "Raise sft.drafts.max_tokens, or ask for short answers in sft.drafts.instruction."
            )
        yield answer


def as_a_draft(answer: Answer, settings: Drafts) -> Answer:
    """With no more claims than its prompt allowed."""
    draft, most = _without_tags(answer), settings.length_for(answer)
    claims = [place for place, is_a_claim in enumerate(claims_of(draft)) if is_a_claim]
    if most and len(claims) > most:
        return _keeping(draft, range(claims[most])).model_copy(update={"truncated": False})
    return draft


def _without_tags(draft: Answer) -> Answer:
    """Of a model that has learned the tags, only what stands in a whole pair is its answer."""
    if not TAG.search(text := draft.text or ""):
        return draft
    said = " ".join(word for pair in find_pairs(text) for word in pair.sentence.text.split())
    whole = [place for place, each in enumerate(draft.sentences or []) if " ".join(each.text.split()) in said]
    cut_off = draft.truncated and not whole
    return _keeping(draft, whole).model_copy(update={"text": plain_text(text), "truncated": cut_off})


def _keeping(draft: Answer, places: Sequence[int]) -> Answer:
    """Only these sentences, and what is known of each."""
    by_sentence = {"sentences": draft.sentences, "word_logprobs": draft.word_logprobs}
    kept = {name: values and [values[place] for place in places] for name, values in by_sentence.items()}
    return draft.model_copy(update=kept | {"readouts": None})


def with_tags(decimals: int, profile: Profile | None = None) -> Marking:
    """The marking of pre-SFT, with numbers as the profile writes them."""
    return lambda sentence, g: tag(sentence, (profile or Profile()).number(g, decimals))


def marked_target(draft: Answer, mark: Marking) -> tuple[str, list[float]] | None:
    """The draft with each claim marked, and its g values. None if no whole claim is left.

    A sentence that claims nothing has no g to learn, and is left out.
    """
    sentences = list(zip(draft.sentences or [], claims_of(draft), strict=True))
    if draft.truncated:
        sentences = sentences[:-1]
    text, position = draft.text or "", 0
    pieces, intrinsic = [], []
    for sentence, is_a_claim in sentences:
        start = max(text.find(sentence.text, position), position)
        between, position = text[position:start], start + len(sentence.text)
        if sentence.intrinsic is not None:
            pieces += [between if between.isspace() else " ", mark(sentence.text, sentence.intrinsic)]
            intrinsic.append(sentence.intrinsic)
        elif is_a_claim:
            return None
    return ("".join(pieces).strip(), intrinsic) if intrinsic else None


def claims_of(draft: Answer) -> list[bool]:
    """Whether each sentence claims anything."""
    return which_claim(draft.question, [sentence.text for sentence in draft.sentences or []])
