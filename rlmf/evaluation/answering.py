"""The one way from questions to scored answers: sample, split, judge, grade."""

from collections.abc import Iterator, Sequence

from rlmf.core.progress import progress_bar
from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.tags import parse, plain_text, with_confidences
from rlmf.evaluation.scoring import score_answers
from rlmf.evaluation.sentences import split_sentences
from rlmf.judge.agreement import others
from rlmf.judge.client import Judge
from rlmf.models.engine import Completion
from rlmf.models.policy import Policy

_QUESTIONS_AT_ONCE = 32


def answer_questions(
    policy: Policy,
    judge: Judge,
    questions: Sequence[Question],
    *,
    system: str,
    samples: int,
    seed: int,
    tagged: bool = True,
    answers_each: int = 1,
) -> Iterator[Answer]:
    """Draw 1 + `samples` completions per question, and score the first `answers_each` against the rest.

    A `tagged` answer is read from its tags. Any other is split into sentences, which have g and no c.
    """
    with progress_bar(f"Answers of {system}", len(questions), "questions") as progress:
        for start in range(0, len(questions), _QUESTIONS_AT_ONCE):
            batch = questions[start : start + _QUESTIONS_AT_ONCE]
            groups = policy.sample(batch, 1 + samples, seed, read_numbers=answers_each * tagged)
            answers = [
                _unscored(question, group, index, system)
                for question, group in zip(batch, groups, strict=True)
                for index in range(answers_each)
            ]
            if tagged:
                expected = [each.expected or [] for group in groups for each in group[:answers_each]]
                answers = _read_out(answers, expected, policy.profile.readout)
            else:
                answers = [_split(answer) for answer in answers]
            yield from score_answers(judge, answers)
            progress.update(len(batch))


def _unscored(question: Question, group: Sequence[Completion], index: int, system: str) -> Answer:
    samples = others([plain_text(completion.text) for completion in group], index)
    drawn = {"system": system, "text": group[index].text, "truncated": group[index].truncated, "samples": samples}
    return Answer.model_validate(question.model_dump() | drawn)


def _split(answer: Answer) -> Answer:
    sentences = [Sentence(text) for text in split_sentences(plain_text(answer.text or ""))]
    return answer.model_copy(update={"sentences": sentences})


def _read_out(answers: Sequence[Answer], expected: Sequence[Sequence[float]], readout: str) -> list[Answer]:
    read = []
    for answer, numbers in zip(answers, expected, strict=True):
        texts = {"sampled": answer.text or "", "expected": with_confidences(answer.text or "", numbers)}
        update = {
            "text": texts[readout],
            "sentences": parse(texts[readout]),
            "expressed_by": "tags",
            "readout": readout,
            "readouts": {name: [sentence.expressed for sentence in parse(text)] for name, text in texts.items()},
        }
        read.append(answer.model_copy(update=update))
    return read
