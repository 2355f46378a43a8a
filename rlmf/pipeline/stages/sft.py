"""Pre-SFT, which teaches the format: trained here, or copied from another run."""

import shutil
from pathlib import Path

from typing_extensions import override

from rlmf.core.records import THRESHOLD, Answer, Question
from rlmf.core.systems import SFT
from rlmf.data.splits import question_key
from rlmf.models.profile import saved_profile
from rlmf.pipeline.checks import finished_sft_in, keeping_the_environment
from rlmf.pipeline.config import FORMAT_KEYS
from rlmf.pipeline.stage import GENERATION_KEYS, Forecast, Plan, Run, TrainingStage
from rlmf.pipeline.stages.first_round import OWN_ANSWERS, first_model, learn_the_drafts
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import link_or_copy, read_records, whole
from rlmf.training.settings import SftSettings

_HELD_OUT = ("validation", "test")


class SftStage(TrainingStage):
    """The only round of pre-SFT, the second of two, or a copy of what `from_run` has made."""

    from_run: str | None = None
    outlasts_more_data = True

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        settings, folder = plan.config.sft, plan.folder.path / SFT
        if settings and settings.from_run:
            outputs = [folder / "model", plan.folder.drafts, plan.folder.own_answers]
            stage = cls(name=SFT, command="sft", outputs=outputs, place="here", system=SFT, from_run=settings.from_run)
            plan.add(stage, ["sft.from_run", *GENERATION_KEYS])
        elif settings:
            outputs = [folder / "model", folder / "checkpoints"]
            stage = cls(name=SFT, command="sft", outputs=outputs, after=["drafts"], system=SFT)
            if settings.second_round:
                stage.after, stage.place = [OWN_ANSWERS], "alone"
            plan.add(stage, ["sft.", *GENERATION_KEYS, *(["train.threshold"] if settings.second_round else [])])

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        if self.from_run:
            _check_lender(plan, self.from_run)
        else:
            check_sft(plan, processes)
        return Forecast()

    @override
    def run(self, run: Run) -> None:
        if self.from_run:
            return _copy(RunFolder.at(self.from_run), run)
        config, folder = run.config, run.folder.path / SFT
        assert config.sft is not None
        if not config.sft.second_round:
            return learn_the_drafts(run, folder)
        from rlmf.training.sft.second_round import fit_the_numbers

        threshold = config.train.trainer_arguments.get("threshold", THRESHOLD) if config.train else THRESHOLD
        first, answers = str(first_model(run.folder)), read_records(run.folder.own_answers, Answer)
        return fit_the_numbers(first, answers, config.sft.second_round, threshold, folder / "model", config.seed)


def check_sft(plan: Plan, processes: int) -> None:
    """Build the trainer's config now, so that a bad setting is refused before any draft is drawn."""
    from rlmf.training.sft.train import rehearse

    with keeping_the_environment():
        rehearse(plan.config.sft or SftSettings(), processes)


def borrow(theirs: Path, ours: Path) -> None:
    """Copy another run's file, if it has one and this run has none."""
    if theirs.exists() and not ours.exists():
        with whole(ours) as partial:
            shutil.copyfile(theirs, partial)


def _copy(lender: RunFolder, run: Run) -> None:
    """A copy, so that this run still works when it or the other is moved."""
    borrow(lender.drafts, run.folder.drafts)
    borrow(lender.own_answers, run.folder.own_answers)
    with whole(run.folder.model(SFT)) as partial:
        shutil.copytree(lender.model(SFT), partial, copy_function=link_or_copy)
        run.training_profile().model_copy(update={"decimals": saved_profile(partial).decimals}).save(partial)


def _check_lender(plan: Plan, name: str) -> None:
    lender = RunFolder.at(name)
    entry, profile = finished_sft_in(name), saved_profile(lender.model(SFT))
    theirs = {"model": entry.fingerprint.get("model")} | profile.model_dump(include={"instruction", *FORMAT_KEYS})
    for key, value in theirs.items():
        if (value or None) != (getattr(plan.config, key) or None):
            raise UserError(f"sft.from_run: {name} was trained with the {key} {value!r:.80}. Set the same here.")
    learned = (path for path in (lender.drafts, lender.own_answers) if path.exists())
    seen = {question_key(each) for path in learned for each in read_records(path, Question)}
    seen -= {question_key(each) for split in _HELD_OUT for each in read_records(lender.split(split), Question)}
    if leaked := seen & {question_key(each) for split in _HELD_OUT for each in plan.splits[split]}:
        raise UserError(
            f"sft.from_run: {name} was trained on {len(leaked)} of this run's held-out questions. Use its data, and "
            "set data.seed to its seed."
        )
