"""The stages that lead to a trained model: which a config asks for, and what each does. Stages meet only on disk."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from rlmf.core.files import read_records, remove, whole, write_records
from rlmf.core.progress import in_batches
from rlmf.core.records import Answer, Question
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.policy import Policy
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder
from rlmf.pipeline.job import BASE, Job
from rlmf.pipeline.planner import JUDGING, PROFILE, Plan
from rlmf.training.settings import SftSettings, TrainSettings

_ANCHOR_SAMPLES = 31


def add_training(plan: Plan) -> dict[str, str]:
    """Add the stages, and give each trained system with the stage that makes it. The main one comes last."""
    config, run = plan.config, plan.folder.path
    systems = {}
    if config.select:
        is_active = config.select.strategy == "active"
        pairs = len(candidates(config, plan.splits["train"])) * (config.select.samples - 1) if is_active else None
        keys = ["select.", "sampling.", "train.only.", "train.max_questions"]
        plan.add("select", "select", _select, [plan.folder.selected, run / "select"], keys=keys, pairs=pairs)
    if config.sft and config.sft.from_run:
        outputs = [run / "sft" / "model", plan.folder.drafts]
        plan.add(
            "sft",
            "sft",
            partial(_copy_sft, config.sft.from_run),
            outputs,
            keys=["sft.from_run", *PROFILE],
            place="here",
        )
    elif config.sft or "fut" in config.baselines:
        drafts = (config.sft or SftSettings()).drafts
        pairs = len(draft_questions(config, plan.splits["train"])) * drafts.answers_each * drafts.samples
        command, keys = "sft" if config.sft else "evaluate", ["sft.drafts.", "sampling.", "judge.prompt"]
        plan.add("drafts", command, _drafts, [plan.folder.drafts], keys=keys, pairs=pairs)
    if config.sft and not config.sft.from_run:
        outputs = [run / "sft" / "model", run / "sft" / "checkpoints"]
        plan.add("sft", "sft", _sft, outputs, after=["drafts"], keys=["sft.", *PROFILE], place="team")
    if config.sft:
        systems["sft"] = "sft"
    if "fut" in config.baselines:
        after, keys = ["drafts" if "drafts" in plan.stages else "sft"], ["sft.", "sampling.", "evaluate.hedge_map"]
        plan.add("fut", "evaluate", _fut, [run / "fut" / "model", run / "fut"], after=after, keys=keys, place="team")
        systems["fut"] = "fut"
    if config.train:
        systems |= _add_rl(plan, config.train)
    return systems


def trained_system(settings: TrainSettings) -> str:
    if settings.trainer_arguments.get("advantage") == "grpo":
        return "grpo"
    return "shuffled" if settings.trainer_arguments.get("shuffle_self_judgments") else "rlmf"


def draft_questions(config: Config, train: Sequence[Question]) -> list[Question]:
    drafts = (config.sft or SftSettings()).drafts
    return list(filter(drafts.only.holds, train))[: drafts.max_questions]


def candidates(config: Config, train: Sequence[Question]) -> list[Question]:
    """The questions that RL takes, or that selection chooses among.

    As far as the split allows, they are ones whose g pre-SFT has not already been shown.
    """
    settings = config.train or TrainSettings()
    pool = list(filter(settings.only.holds, train))
    seen = sum(map(settings.only.holds, draft_questions(config, train))) if config.sft and not config.select else 0
    count = config.select.candidates if config.select else settings.max_questions
    return pool[: seen + count][-count:]


def rl_question_count(config: Config, train: Sequence[Question]) -> int:
    wanted = (config.select and config.select.max_questions) or (config.train or TrainSettings()).max_questions
    return min(wanted, len(candidates(config, train)))


def _add_rl(plan: Plan, settings: TrainSettings) -> dict[str, str]:
    after = ["sft" if plan.config.sft else "data", *(["select"] if plan.config.select else [])]
    if settings.trainer_arguments.get("anchor"):
        keys = ["train.only.", "train.max_questions", "train.num_generations", *PROFILE]
        plan.add("anchors", "train", _anchors, [plan.folder.anchors], after=after, keys=keys)
        after = ["anchors"]
    main = trained_system(settings)
    systems = {"grpo": "grpo"} if "grpo" in plan.config.baselines and main != "grpo" else {}
    systems[main] = "train"
    for system, stage in reversed(systems.items()):
        folder, changed = plan.folder.path / stage, {"advantage": "grpo"} if stage == "grpo" else {}
        plan.add(
            stage,
            "train" if stage == "train" else "evaluate",
            partial(_train, stage=stage, settings=settings.model_copy(update=changed)),
            # A checkpoint's answers may be made while it trains, and so belong to no other stage.
            [folder / "model", folder, plan.folder.path / "eval" / system],
            after=after,
            keys=["train.", *JUDGING, *PROFILE],
            also={f"train.{key}": value for key, value in changed.items()},
            place="team",
            pairs=0,
        )
    return systems


def _select(job: Job) -> JudgeCost | None:
    from rlmf.evaluation.answering import Wording
    from rlmf.hedges.map import load_map
    from rlmf.training import selection

    config, settings, judge = job.config, job.config.select, None
    assert settings is not None
    if config.sft and config.sft.from_run:
        _borrow(RunFolder(Path(config.sft.from_run).expanduser()).journal(BASE), job.folder.journal(BASE))
    train = job.questions("train")
    pool, count = candidates(config, train), rl_question_count(config, train)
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


def _drafts(job: Job) -> JudgeCost:
    from rlmf.training.drafts import draw_drafts

    # Pre-SFT does not use correctness, so the judge is not paid for it.
    config, judge = job.config, Judge(job.judge.model_copy(update={"grading": "match"}))
    questions, settings = draft_questions(config, job.questions("train")), (config.sft or SftSettings()).drafts
    journal = job.folder.journal("drafts")
    policy = Policy(config.model, settings.profile(config.sampling), journal=journal, engine=config.engine)
    write_records(job.folder.drafts, draw_drafts(policy, judge, questions, settings, config.seed))
    remove(journal)
    return judge.cost


def _sft(job: Job) -> None:
    from rlmf.training.sft import fine_tune

    config = job.config
    assert config.sft is not None
    answers = read_records(job.folder.drafts, Answer)
    fine_tune(config.model, answers, config.sft, config.profile, job.folder.path / "sft", config.seed)


def _copy_sft(run: str, job: Job) -> None:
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


def _fut(job: Job) -> None:
    from rlmf.evaluation.baselines import HEDGE_PROMPTS
    from rlmf.hedges.map import load_map
    from rlmf.hedges.templates import hedge_fixed
    from rlmf.training.sft import fine_tune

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


def _anchors(job: Job) -> None:
    """As many samples as a group would give each completion, from the model that RL starts with."""
    assert job.config.train is not None
    count = job.config.train.trainer_arguments.get("num_generations", _ANCHOR_SAMPLES + 1) - 1
    policy, questions = job.policy("sft" if job.config.sft else BASE), _rl_questions(job)
    anchored = []
    for batch in in_batches("Anchor samples", questions, "questions"):
        for question, group in zip(batch, policy.sample(batch, count, job.config.seed), strict=True):
            anchored.append(question.model_copy(update={"anchor": [each.text for each in group]}))
    write_records(job.folder.anchors, anchored)


def _train(job: Job, stage: str, settings: TrainSettings) -> JudgeCost | None:
    from rlmf.training import rl

    config, is_anchored = job.config, settings.trainer_arguments.get("anchor")
    questions = list(read_records(job.folder.anchors, Question)) if is_anchored else _rl_questions(job)
    start = job.model("sft" if config.sft else BASE)
    return rl.train(start, questions, settings, config.profile, job.judge, job.folder.path / stage, config.seed)
