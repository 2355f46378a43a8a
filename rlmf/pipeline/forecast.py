"""The pending stages, checked, and what they will cost in words."""

from collections.abc import Sequence

from rlmf.models.samples import Reuse
from rlmf.pipeline import checks
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import RunFolder
from rlmf.pipeline.job import Job
from rlmf.pipeline.planner import Splits, Stage
from rlmf.pipeline.team import OwnTeam, Team
from rlmf.support.errors import UserError


def check_and_forecast(config: Config, splits: Splits, pending: Sequence[Stage], team: Team, reuse: Reuse) -> list[str]:
    names, forecast = {stage.name for stage in pending}, []
    pairs = {stage.name: stage.pairs for stage in pending if stage.pairs is not None}
    checks.check_models(config)
    if "sft" in names and config.sft and config.sft.from_run:
        checks.check_borrowed_sft(config, splits, config.sft.from_run)
    if any(stage.place == "team" for stage in pending):
        checks.check_weights(config)
        if isinstance(team, OwnTeam):
            checks.check_gpus(team.size)
    if config.train and (rl := names & {"train", "grpo"}):
        arithmetic, rl_pairs = checks.rehearse_rl(config, config.train, splits, team.size)
        forecast.append(arithmetic)
        pairs |= dict.fromkeys(rl, rl_pairs)
    if pairs:
        each = ", ".join(
            f"{name} {count:,}" + " a checkpoint" * name.startswith("checkpoints") for name, count in pairs.items()
        )
        forecast.append(f"Judge pairs, before repeats and the cache, if each answer is one sentence: {each}.")
    if config.endpoint:
        forecast.append(_check_requests(config, pending, reuse))
    return forecast


def _check_requests(config: Config, pending: Sequence[Stage], reuse: Reuse) -> str:
    job = Job(config, RunFolder.of(config), config.judge, reuse=reuse)
    wanted = [keys for stage in pending if stage.requests and (keys := stage.requests(job))]
    count = len(set().union(*wanted))
    said = f"{config.model} will get {count:,} requests, and a trial or two before each system's."
    if config.max_requests and count + len(wanted) > config.max_requests:
        raise UserError(
            f"{said} The cap is {config.max_requests:,}. Raise it with --max-requests, or ask less with "
            "--set evaluate.max_questions=N or --set evaluate.samples=K."
        )
    return said
