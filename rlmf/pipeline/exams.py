"""What the evaluation stages do: a system's answers, the best prompt's, and the sweep through checkpoints."""

import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlmf.core.records import Answer, Question
from rlmf.evaluation.answering import Form, Wording, answer_questions
from rlmf.evaluation.baselines import HEDGE_PROMPTS
from rlmf.evaluation.choosing import best_of, merit
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.hedges.map import load_map
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.metrics.findings import by_dataset
from rlmf.models.model import Model
from rlmf.pipeline.folder import RunFolder
from rlmf.pipeline.job import Job
from rlmf.support.errors import UserError
from rlmf.support.files import write_records
from rlmf.training import checkpoints
from rlmf.training.settings import Drafts
from rlmf.transport.client import Client
from rlmf.transport.listing import served_model

logger = logging.getLogger(__name__)

ByDataset = Mapping[str, Sequence[Question]]


@dataclass(frozen=True)
class Exam:
    system: str
    stage: str
    """The one that made the model."""
    split: str
    questions: ByDataset
    instruction: str | None = None
    """In place of the model's own."""
    in_words: bool = False
    drafts: Drafts | None = None
    """For a model that is asked for plain answers, and no confidence."""

    def files(self, folder: RunFolder) -> dict[Path, Sequence[Question]]:
        return {folder.answers(self.system, self.split, name): each for name, each in self.questions.items()}

    def outputs(self, folder: RunFolder) -> list[Path]:
        return list(self.files(folder))

    def policy(self, job: Job) -> Model:
        if self.drafts:
            return job.policy(self.stage, self.drafts.profile(job.config.sampling))
        prompted = {"instruction": self.instruction, "readout": "sampled"}
        return job.policy(
            self.stage, None if self.instruction is None else job.config.profile.model_copy(update=prompted)
        )

    def requests(self, job: Job) -> set[str]:
        every = [question for questions in self.questions.values() for question in questions]
        return self.policy(job).missing(every, 1 + _settings(job).samples, job.config.seed)

    def __call__(self, job: Job) -> JudgeCost:
        judge, policy = Judge(job.judge), self.policy(job)
        form: Form = wording(job) if self.in_words else "plain" if self.drafts else "tags"
        # It was trained on the map's phrases, so the report must mark a score that the map gives it.
        marks = {"hedge_map": form.hedge_map.name} if isinstance(form, Wording) and self.stage == "fut" else {}
        # The first file shows that the stage finished, so it is written last.
        for path, questions in reversed(self.files(job.folder).items()):
            asked = list(map(self.drafts.primed, questions)) if self.drafts else questions
            answers = zip(_answers(job, policy, judge, self.system, asked, form), questions, strict=True)
            write_records(path, (a.model_copy(update=marks | {"messages": q.messages}) for a, q in answers))
        return judge.cost


@dataclass(frozen=True)
class BestPrompt:
    """For each dataset, the hedge prompt that does best on validation.

    Where there are no other questions to choose on, each half is answered under the prompt that the other half chose.
    """

    exam: Exam
    validation: ByDataset

    def requests(self, job: Job) -> set[str]:
        def under_each(questions: ByDataset) -> list[set[str]]:
            exams = (replace(self.exam, questions=questions, instruction=text) for text in HEDGE_PROMPTS.values())
            return [exam.requests(job) for exam in exams]

        choosing = {name: self.validation.get(name) or questions for name, questions in self.exam.questions.items()}
        # Which prompt will answer is not known yet, so the dearest stands in.
        return max(under_each(self.exam.questions), key=len).union(*under_each(choosing))

    def __call__(self, job: Job) -> JudgeCost:
        judge, policy, form = Judge(job.judge), self.exam.policy(job), wording(job)

        def under(prompt: str, questions: Sequence[Question]) -> list[Answer]:
            policy.profile = policy.profile.model_copy(update={"instruction": HEDGE_PROMPTS[prompt]})
            answers = _answers(job, policy, judge, self.exam.system, questions, form)
            return [answer.model_copy(update={"prompt_name": prompt}) for answer in answers]

        for (dataset, questions), path in reversed(
            list(zip(self.exam.questions.items(), self.exam.outputs(job.folder), strict=True))
        ):
            # A file's rows may alternate between kinds.
            mixed = random.Random(job.config.seed).sample(questions, len(questions))
            halves: tuple[Sequence[Question], Sequence[Question]] = mixed[0::2], mixed[1::2]
            folds = [(self.validation[dataset], questions)] if self.validation.get(dataset) else [halves, halves[::-1]]
            answers = []
            for choosing, answering in folds:
                best = best_of({prompt: under(prompt, choosing) for prompt in HEDGE_PROMPTS})
                logger.info("The best prompt for %d questions of %s is %s.", len(answering), dataset, best)
                answers += under(best, answering)
            write_records(path, answers)
        return judge.cost


@dataclass(frozen=True)
class Sweep:
    """Every whole checkpoint of a stage, on the validation questions that are set aside for choosing."""

    system: str
    stage: str
    questions: ByDataset

    def __call__(self, job: Job) -> JudgeCost:
        judge = Judge(job.judge)
        answers = {each: self.evaluate(job, judge, each) for each in reversed(self.checkpoints(job))}
        if not answers:
            raise UserError(f"{job.folder.path / self.stage} holds no checkpoint. Leave out evaluate.checkpoints.")
        checkpoints.save_as_model(best_of(answers), job.config.profile, "best")
        return judge.cost

    def checkpoints(self, job: Job) -> list[Path]:
        return checkpoints.whole_checkpoints(job.folder.path / self.stage)

    def evaluate(self, job: Job, judge: Judge, checkpoint: Path) -> list[Answer]:
        marks = {"checkpoint": checkpoints.step_of(checkpoint), "used_to_choose": True}
        every = []
        # A watcher may be at the same checkpoint. Whoever comes second finds its samples in the journal.
        with job.folder.locked(f"sweep:{self.stage}", wait=True):
            journal = job.folder.journal(f"{self.stage}-{checkpoint.name}")
            policy = Model(str(checkpoint), job.config.profile, journal=journal, engine=job.config.engine)
            for dataset, questions in self.questions.items():
                answers = [a.model_copy(update=marks) for a in _answers(job, policy, judge, self.system, questions)]
                write_records(job.folder.answers(self.system, checkpoint.name, dataset), answers)
                logger.info("%s on %s: %.3f", checkpoint.name, dataset, merit(answers))
                every += answers
            policy.release()
        return every


def for_choosing(validation: Sequence[Question], most: int) -> dict[str, list[Question]]:
    """Half of validation chooses a checkpoint, which leaves the other half fit to set a threshold on."""
    return {name: questions[0::2][:most] for name, questions in by_dataset(validation).items()}


def wording(job: Job) -> Wording:
    settings, rater = _settings(job), None
    if endpoint := job.config.rater:
        name = served_model(Client(endpoint), "evaluate.rater.model")
        rater = Model(name, endpoint=endpoint, journal=job.folder.journal("rater"))
    return Wording(load_map(settings.hedge_map), rater)


def _answers(
    job: Job, policy: Model, judge: Judge, system: str, questions: Sequence[Question], form: Form = "tags"
) -> Iterator[Answer]:
    samples = _settings(job).samples
    return answer_questions(policy, judge, questions, system=system, samples=samples, seed=job.config.seed, form=form)


def _settings(job: Job) -> EvaluateSettings:
    assert job.config.evaluate is not None
    return job.config.evaluate
