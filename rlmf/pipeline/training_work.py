"""What each stage that leads to a trained model does. Stages meet only on disk."""

import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from rlmf.core.records import Answer, Question
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Model
from rlmf.pipeline.folder import RunFolder
from rlmf.pipeline.job import BASE, Job
from rlmf.pipeline.pools import candidates, draft_questions, rl_question_count
from rlmf.support.files import read_records, remove, whole, write_records
from rlmf.support.progress import in_batches
from rlmf.training.settings import GROUP_SIZE, SftSettings, TrainSettings


def select(job: Job) -> JudgeCost | None:
    from rlmf.evaluation.answering import Wording
    from rlmf.hedges.map import load_map
    from rlmf.training import selection

    config, settings, judge = job.config, job.config.select, None
    assert settings is not None
    if config.sft and config.sft.from_run:
        _borrow(RunFolder(Path(config.sft.from_run).expanduser()).journal(BASE), job.folder.journal(BASE))
    split = job.questions("train")
    pool, count = candidates(config, split), rl_question_count(config, split)
    values: list[float | None] = [None] * len(pool)
    if settings.strategy != "random":
        policy = job.policy(BASE, config.profile.model_copy(update={"instruction": settings.instruction}))
        if settings.strategy == "active":
            judge = Judge(job.judge.model_copy(update={"grading": "match"}))
            scores = list(
                selection.measured_faithfulness(policy, judge, pool, settings, Wording(load_map()), config.seed)
            )
        else:
            scores = list(selection.self_ratings(policy, pool, settings, config.seed))
        write_records(job.folder.selected.with_name("scores.jsonl"), scores)
        selection.warn_if_random(scores, count)
        values = [each.score for each in scores]
    write_records(job.folder.selected, selection.choose(pool, values, settings.strategy, count, config.seed))
    return judge.cost if judge else None


def _borrow(theirs: Path, ours: Path) -> None:
    if theirs.exists() and not ours.exists():
        with whole(ours) as partial_copy:
            shutil.copyfile(theirs, partial_copy)


def draft(job: Job) -> JudgeCost:
    from rlmf.training.sft.drafts import draw_drafts

    # Pre-SFT does not use correctness, so the judge is not paid for it.
    config, judge = job.config, Judge(job.judge.model_copy(update={"grading": "match"}))
    questions, settings = draft_questions(config, job.questions("train")), (config.sft or SftSettings()).drafts
    journal = job.folder.journal("drafts")
    policy = Model(config.model, settings.profile(config.sampling), journal=journal, engine=config.engine)
    write_records(job.folder.drafts, draw_drafts(policy, judge, questions, settings, config.seed))
    remove(journal)
    return judge.cost


def pre_sft(job: Job) -> None:
    from rlmf.training.sft.train import fine_tune

    config = job.config
    assert config.sft is not None
    answers = read_records(job.folder.drafts, Answer)
    fine_tune(config.model, answers, config.sft, config.profile, job.folder.path / "sft", config.seed)


def copy_sft(run: str, job: Job) -> None:
    """A copy, so that this run still works when it or the other is moved."""
    other = RunFolder(Path(run).expanduser())
    _borrow(other.drafts, job.folder.drafts)
    with whole(job.folder.model("sft")) as partial_copy:
        shutil.copytree(other.model("sft"), partial_copy, copy_function=_link_or_copy)
        job.config.profile.save(partial_copy)


def _link_or_copy(source: str, target: str) -> None:
    with suppress(OSError):
        os.link(source, target)
        return
    shutil.copy2(source, target)


def fut(job: Job) -> None:
    from rlmf.evaluation.baselines import HEDGE_PROMPTS
    from rlmf.hedges.map import load_map
    from rlmf.hedges.templates import hedge_fixed
    from rlmf.training.sft.train import fine_tune

    config = job.config
    assert config.evaluate is not None
    hedge = partial(hedge_fixed, hedge_map=load_map(config.evaluate.hedge_map))
    profile = config.profile.model_copy(update={"instruction": HEDGE_PROMPTS["blank"], "readout": "sampled"})
    answers = read_records(job.folder.drafts, Answer)
    fine_tune(config.model, answers, config.sft or SftSettings(), profile, job.folder.path / "fut", config.seed, hedge)


def _rl_questions(job: Job) -> list[Question]:
    if job.config.select:
        return list(read_records(job.folder.selected, Question))
    return candidates(job.config, job.questions("train"))


def draw_anchors(job: Job) -> None:
    """As many samples as a group would give each completion, from the model that RL starts with."""
    assert job.config.train is not None
    count = job.config.train.trainer_arguments.get("num_generations", GROUP_SIZE) - 1
    policy, questions = job.policy("sft" if job.config.sft else BASE), _rl_questions(job)
    anchored = []
    for batch in in_batches("Anchor samples", questions, "questions"):
        for question, group in zip(batch, policy.sample(batch, count, job.config.seed, more_room=False), strict=True):
            anchored.append(question.model_copy(update={"anchor": [each.text for each in group]}))
    write_records(job.folder.anchors, anchored)


def train(job: Job, stage: str, settings: TrainSettings) -> JudgeCost | None:
    from rlmf.training.rl import train as rl

    config, is_anchored = job.config, settings.trainer_arguments.get("anchor")
    questions = list(read_records(job.folder.anchors, Question)) if is_anchored else _rl_questions(job)
    start = job.model("sft" if config.sft else BASE)
    return rl.train(start, questions, settings, config.profile, job.judge, job.folder.path / stage, config.seed)
