"""The stages of a run, in order."""

from functools import partial

from rlmf.pipeline.config import Config
from rlmf.pipeline.esma import add_esma
from rlmf.pipeline.evaluating import add_evaluation
from rlmf.pipeline.folder import RunFolder
from rlmf.pipeline.job import Job
from rlmf.pipeline.planner import Plan, Splits, Stage, digest
from rlmf.pipeline.rewriting import add_rewriting
from rlmf.pipeline.training import add_training
from rlmf.support.files import write_records


def stages_of(config: Config, folder: RunFolder, splits: Splits, judge: str) -> list[Stage]:
    """`splits` is empty where no stage needs the run's own data."""
    plan = Plan(config, folder, splits, judge)
    if splits:
        files, content = [folder.split(name) for name in reversed(list(splits))], {"data": digest(splits.values())}
        plan.add("data", "run", partial(_write_splits, splits), files, after=(), also=content, place="here")
    trained = add_training(plan)
    if config.esma:
        add_esma(plan)
    if config.evaluate:
        evaluated = add_evaluation(plan, config.evaluate, trained)
        if config.rewrite:
            add_rewriting(plan, config.rewrite, evaluated)
    return list(plan.stages.values())


def _write_splits(splits: Splits, job: Job) -> None:
    for name, questions in splits.items():
        write_records(job.folder.split(name), questions)
