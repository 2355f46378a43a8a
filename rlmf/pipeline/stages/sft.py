"""Pre-SFT, which teaches the format: trained here, or copied from another run."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from rlmf.core.records import Answer, Question
from rlmf.core.systems import SFT
from rlmf.data.splits import question_key
from rlmf.models.profile import saved_profile
from rlmf.pipeline.checks import keeping_the_environment
from rlmf.pipeline.stage import GENERATION_KEYS, Forecast, Plan, Run, TrainingStage
from rlmf.pipeline.stages.start import whole_weights
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import read_records, whole
from rlmf.training.settings import SftSettings

_HELD_OUT = ("validation", "test")


class SftStage(TrainingStage):
    from_run: str | None = None
    outlasts_more_data = True

    @classmethod
    def plan(cls, plan: Plan) -> None:
        settings, folder = plan.config.sft, plan.folder.path / SFT
        if settings and settings.from_run:
            outputs = [folder / "model", plan.folder.drafts]
            stage = cls(name=SFT, command="sft", outputs=outputs, place="here", system=SFT, from_run=settings.from_run)
            plan.add(stage, ["sft.from_run", *GENERATION_KEYS])
        elif settings:
            outputs = [folder / "model", folder / "checkpoints"]
            plan.add(
                cls(name=SFT, command="sft", outputs=outputs, after=["drafts"], system=SFT), ["sft.", *GENERATION_KEYS]
            )

    def check(self, plan: Plan, processes: int) -> Forecast:
        if self.from_run:
            _check_lender(plan, self.from_run)
        else:
            check_sft(plan, processes)
        return Forecast()

    def run(self, run: Run) -> None:
        if self.from_run:
            return _copy(RunFolder.at(self.from_run), run)
        from rlmf.training.sft.train import fine_tune

        config, drafts = run.config, read_records(run.folder.drafts, Answer)
        assert config.sft is not None
        fine_tune(whole_weights(config), drafts, config.sft, run.training_profile(), run.folder.path / SFT, config.seed)
        return None


def check_sft(plan: Plan, processes: int) -> None:
    from rlmf.training.sft.train import rehearse

    with keeping_the_environment():
        rehearse(plan.config.sft or SftSettings(), processes)


def borrow(theirs: Path, ours: Path) -> None:
    if theirs.exists() and not ours.exists():
        with whole(ours) as partial:
            shutil.copyfile(theirs, partial)


def _copy(lender: RunFolder, run: Run) -> None:
    """A copy, so that this run still works when it or the other is moved."""
    borrow(lender.drafts, run.folder.drafts)
    with whole(run.folder.model(SFT)) as partial:
        shutil.copytree(lender.model(SFT), partial, copy_function=_link_or_copy)
        run.training_profile().save(partial)


def _link_or_copy(source: str, destination: str) -> None:
    with suppress(OSError):
        os.link(source, destination)
        return
    shutil.copy2(source, destination)


def _check_lender(plan: Plan, name: str) -> None:
    lender = RunFolder.at(name)
    entry = lender.recorded_stages().get(SFT)
    if not (entry and entry.state == "finished" and lender.model(SFT).is_dir() and lender.drafts.exists()):
        raise UserError(f"sft.from_run: {name} holds no finished pre-SFT. Run `rlmf sft` there first.")
    theirs = {"model": entry.fingerprint.get("model"), "instruction": saved_profile(lender.model(SFT)).instruction}
    for key, value in theirs.items():
        if value != getattr(plan.config, key):
            raise UserError(f"sft.from_run: {name} was trained with the {key} {value!r:.80}. Set the same here.")
    seen = set(map(question_key, read_records(lender.drafts, Question)))
    seen -= {question_key(each) for split in _HELD_OUT for each in read_records(lender.split(split), Question)}
    if leaked := seen & {question_key(each) for split in _HELD_OUT for each in plan.splits[split]}:
        raise UserError(
            f"sft.from_run: {name} was trained on {len(leaked)} of this run's held-out questions. Use its data, and "
            "set data.seed to its seed."
        )
