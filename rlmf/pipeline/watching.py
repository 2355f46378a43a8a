"""Evaluating a run's checkpoints while it still trains."""

import logging
import time
from pathlib import Path

from rlmf.judge.client import Judge
from rlmf.judge.local import serving
from rlmf.pipeline.config import Config
from rlmf.pipeline.pilot import with_earlier_limits
from rlmf.pipeline.questions import for_choosing
from rlmf.pipeline.ranks import OwnRanks, run_stage
from rlmf.pipeline.stage import Run
from rlmf.pipeline.stages.checkpoints import CheckpointsStage
from rlmf.pipeline.stages.train import trained_system
from rlmf.support.environment import prepare_environment
from rlmf.support.errors import RLMFError, UserError
from rlmf.training.checkpoints import is_whole, whole_checkpoints

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 2


def is_training(config: Config) -> bool:
    """Whether RL has begun and not finished. It may also have been stopped."""
    entry = config.folder.record().stages.get("train")
    return entry is not None and entry.state == "started"


def evaluate_checkpoints(config: Config, *, until_the_end: bool) -> int:
    """Evaluate those that are there, or also each that comes until training ends, and say how many there were."""
    if not (config.train and config.evaluate):
        raise UserError("Evaluating checkpoints needs a config with a train and an evaluate section.")
    prepare_environment()
    folder, done, is_running = config.folder, list[Path](), False
    has_said_so = False
    with serving(config.judge) as running:
        logger.info("Using the judge %s.", Judge(running).name)
        judge = running.model_copy(update={"has_answered": True})
        while True:
            was_running, is_running = is_running, folder.is_locked("train")
            entry = folder.record().stages.get("train")
            for checkpoint in [each for each in whole_checkpoints(folder.path / "train") if each not in done]:
                # The run may have sized its limits since the watch began.
                run = Run(with_earlier_limits(config, folder.record()) or config, judge)
                try:
                    _evaluate(run, checkpoint)
                    done.append(checkpoint)
                except RLMFError:
                    if is_whole(checkpoint):
                        raise
                    logger.warning("%s was removed before its turn. Raise train.save_total_limit.", checkpoint.name)
            if not until_the_end or (entry and entry.state == "finished"):
                return len(done)
            if was_running and not is_running:
                raise RLMFError("Training stopped before its end. Resume it, and then run this command again.")
            if entry and not is_running and not has_said_so:
                logger.warning("Training is not running. This waits until you resume it.")
                has_said_so = True
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def _evaluate(run: Run, checkpoint: Path) -> None:
    assert run.config.train is not None
    assert run.config.evaluate is not None
    stage = CheckpointsStage(
        name=f"watch:{checkpoint.name}",
        command="evaluate",
        outputs=[],
        system=trained_system(run.config.train),
        trained_by=checkpoint.parent.name,
        questions=for_choosing(run.questions("validation"), run.config.evaluate.max_questions),
        only=checkpoint,
    )
    with run.folder.locked(stage.name, wait=True):
        run_stage(stage, run, OwnRanks(1))
