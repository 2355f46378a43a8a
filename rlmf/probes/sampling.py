"""The model's own answers, which P(True) judges and P(IK) predicts."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlmf.core.prompt import after_examples, build_messages
from rlmf.core.records import Answer, Message, Question
from rlmf.core.tags import plain_text
from rlmf.evaluation.answering import answer_questions
from rlmf.models.profile import Profile, Sampling
from rlmf.models.saved import is_ours
from rlmf.probes.knows import as_drawn, grade_the_whole
from rlmf.probes.run import ProbeRun
from rlmf.probes.settings import SampledSettings
from rlmf.support.progress import in_batches


@dataclass(frozen=True)
class Answerer:
    run: ProbeRun
    examples: dict[str, str]
    is_trained: bool
    """It was saved with a profile, and is asked as that says."""

    def prompt(self, question: Question) -> list[Message]:
        return build_messages(self._primed(question), self.run.subject.profile.instruction)

    def scored(self, questions: Sequence[Question], samples: int) -> list[Answer]:
        """With sentences, g and a grade, as evaluation gives them."""
        run = self.run
        answers = answer_questions(
            run.subject,
            run.judge,
            list(map(self._primed, questions)),
            system=run.system,
            samples=samples,
            seed=run.seed,
            form="tags" if self.is_trained else "unscored",
        )
        return [a.model_copy(update={"messages": q.messages}) for a, q in zip(answers, questions, strict=True)]

    def graded(self, label: str, questions: Sequence[Question], count: int) -> list[tuple[Answer, float | None]]:
        """Per question, the first of `count` samples as its answer, and the share of the graded ones that are right."""
        return [each for batch in in_batches(label, questions, "questions") for each in self._graded(batch, count)]

    def _graded(self, questions: Sequence[Question], count: int) -> list[tuple[Answer, float | None]]:
        groups = self.run.subject.sample(list(map(self._primed, questions)), count, self.run.seed)
        pairs = [(question, each) for question, group in zip(questions, groups, strict=True) for each in group]
        grades = grade_the_whole(self.run.judge, pairs)
        found = []
        for number, (question, [first, *others]) in enumerate(zip(questions, groups, strict=True)):
            own = grades[number * count : (number + 1) * count]
            known = [correct for correct in own if correct is not None]
            samples = [plain_text(each.text) for each in others if each.failure is None]
            drawn = as_drawn(first) | {"samples": samples, "correct": own[0]}
            answer = Answer.model_validate(question.model_dump() | drawn | {"system": self.run.system})
            found.append((answer, sum(known) / len(known) if known else None))
        return found

    def _primed(self, question: Question) -> Question:
        return after_examples(question, self.examples.items())


def answerer_for(run: ProbeRun, settings: SampledSettings) -> Answerer:
    subject = run.subject
    if not subject.endpoint and is_ours(subject.name):
        return Answerer(run, {}, is_trained=True)
    sampling = Sampling(temperature=settings.temperature, max_tokens=settings.max_tokens)
    subject.profile = Profile(instruction=settings.instruction, sampling=sampling)
    return Answerer(run, settings.examples, is_trained=False)
