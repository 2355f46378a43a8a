"""What each heavy stage does, in a process of its own. Stages meet only on disk."""

from dataclasses import dataclass
from itertools import islice

from rlmf.core.files import read_records, write_records
from rlmf.core.records import Answer, Question
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import JudgeCost
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder


@dataclass(frozen=True)
class Job:
    config: Config
    folder: RunFolder
    judge: JudgeSettings

    def model(self, system: str) -> str:
        if system == "base":
            return self.config.model
        return str(self.folder.path / ("sft" if system == "sft" else "train") / "model")

    def questions(self, split: str, most: int, dataset: str | None = None) -> list[Question]:
        every = read_records(self.folder.split(split), Question)
        return list(islice((question for question in every if dataset in (None, question.dataset)), most))


def drafts(job: Job) -> JudgeCost:
    from rlmf.training.drafts import draw_drafts

    # Pre-SFT does not use correctness, so the judge is not paid for it.
    config, judge = job.config, Judge(job.judge.model_copy(update={"grading": "match"}))
    assert config.sft is not None
    questions = job.questions("train", config.sft.drafts.max_questions)
    answers = draw_drafts(config.model, judge, questions, config.sft.drafts, config.sampling, config.seed)
    write_records(job.folder.drafts, answers)
    return judge.cost


def sft(job: Job) -> None:
    from rlmf.training.sft import fine_tune

    config = job.config
    assert config.sft is not None
    answers = read_records(job.folder.drafts, Answer)
    fine_tune(config.model, answers, config.sft, config.profile, job.folder.path / "sft", config.seed)


def train(job: Job) -> JudgeCost | None:
    from rlmf.training import rl

    config = job.config
    assert config.train is not None
    # As far as the split allows, RL gets questions whose g pre-SFT has not already been shown.
    seen = config.sft.drafts.max_questions if config.sft else 0
    questions = job.questions("train", seen + config.train.max_questions)[-config.train.max_questions :]
    start = job.model("sft" if config.sft else "base")
    return rl.train(start, questions, config.train, config.profile, job.judge, job.folder.path / "train", config.seed)


def evaluate(job: Job, system: str, datasets: list[str]) -> JudgeCost:
    from rlmf.evaluation.answering import answer_questions
    from rlmf.models.policy import Policy

    config, judge = job.config, Judge(job.judge)
    assert config.evaluate is not None
    policy = Policy(job.model(system), config.profile if system == "base" else None)
    split, samples = config.evaluate.split, config.evaluate.samples
    # The first file shows that the stage finished, so it is written last.
    for dataset in reversed(datasets):
        questions = job.questions(split, config.evaluate.max_questions, dataset)
        answers = answer_questions(policy, judge, questions, system=system, samples=samples, seed=config.seed)
        write_records(job.folder.answers(system, split, dataset), answers)
    return judge.cost
