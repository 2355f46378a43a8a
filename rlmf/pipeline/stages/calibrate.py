"""One system's fitted read-out, its `p_correct`, and the read-out that its answers then hold."""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from rlmf.core.records import Answer
from rlmf.models.profile import Sampling
from rlmf.models.system import read_system
from rlmf.pipeline.stage import Plan, Run, Stage
from rlmf.pipeline.stages.evaluate import EvaluatedSystem, EvaluateStage
from rlmf.readouts.calibration import Calibration, read_calibration
from rlmf.support.errors import UserError
from rlmf.support.files import read_records, write_records

logger = logging.getLogger(__name__)


class CalibrateStage(Stage):
    system: EvaluatedSystem
    validation: list[Path]
    test: list[Path]
    earlier: list[Path]
    """For other data: the answers that the run's own calibration was fitted on. They and it are left as they are."""

    @classmethod
    def plan(cls, plan: Plan) -> None:
        if (settings := plan.config.evaluate) is None:
            return
        own = [each for each in plan.of(EvaluateStage) if each.system.form != "words" and not each.system.instruction]
        for source in (each for each in own if each.split == settings.split):
            system = source.system.name
            sources = [each for each in own if each.system.name == system]
            name, saved = source.name.replace("evaluate", "calibrate", 1), plan.folder.calibration(system)
            earlier = _fitted_on_earlier(plan, system, name) if settings.data else []
            stage = cls(
                name=name,
                command="evaluate",
                outputs=[source.outputs[0].with_suffix(".calibration.json") if earlier else saved],
                after=[each.name for each in sources],
                place="here",
                is_dispensable=True,
                system=source.system,
                validation=[path for each in sources if each.split == "validation" for path in each.outputs],
                test=[path for each in sources if each.split != "validation" for path in each.outputs],
                earlier=earlier,
            )
            plan.add(stage)
            # It costs nothing and loses nothing, so only the answers that it rests on can refuse a change.
            stage.fingerprint = source.fingerprint | {"readout": plan.config.readout}
            recorded = plan.record.stages[name].fingerprint if name in plan.record.stages else {}
            stage.free = (*stage.fingerprint, *recorded)
            stage.moot = tuple(key for key in source.moot if key != "readout")

    def run(self, run: Run) -> None:
        from rlmf.analysis.calibrating import calibrate

        asked, saved = run.config.readout, run.folder.calibration(self.system.name)
        shipped = self._as_shipped(run)
        engine, sampling = shipped
        own = read_calibration(saved) if self.earlier and saved.is_file() else None
        if own:
            model = run.model(self.system.made_by, self.system.profile(run))
            engine, sampling = model.engine_name, model.profile.sampling
        unfitted = Calibration(readout=asked, asked=asked, engine=engine, sampling=sampling)
        validation, test = _read(self.validation), _read(self.test)
        if own and not own.mismatch(engine, sampling):
            done = calibrate(unfitted, _joined(_read(self.earlier)), _joined(validation | test))
            _write(validation | test, done.test)
        else:
            if own:
                logger.warning("%s It is fitted anew on these answers.", own.mismatch(engine, sampling))
            done = calibrate(unfitted, _joined(validation), _joined(test))
            _write(validation | test, [*done.validation, *done.test])
        if own is None or own.mismatch(*shipped):
            done.calibration.save(saved)
        if self.outputs[0] != saved:
            done.calibration.save(self.outputs[0])
        logger.info("The read-out of %s is %s.", self.system.name, done.calibration.readout)

    def _as_shipped(self, run: Run) -> tuple[str, Sampling]:
        """The engine and the sampling that calibration.json must hold for."""
        path = run.folder.system(self.system.name)
        if (measured := read_system(path)) is None:
            raise UserError(
                f"{path} is gone. Restore it, or remove {(self.test or self.validation)[0]}, "
                "and both are made again from the samples."
            )
        return measured.engine, measured.profile.sampling


def _fitted_on_earlier(plan: Plan, system: str, stage: str) -> list[Path]:
    """The answers behind a calibration of the run's own. That of one audit does not bind the audit of another file."""
    saved = plan.folder.calibration(system).relative_to(plan.folder.path).as_posix()
    for name, entry in plan.record.stages.items():
        is_the_runs_own = plan.config.trains or "evaluate.data" not in entry.fingerprint
        if name != stage and entry.state == "finished" and saved in entry.outputs and is_the_runs_own:
            sources = (plan.record.stages[each] for each in entry.after if each in plan.record.stages)
            paths = [plan.folder.path / output for source in sources for output in source.outputs]
            return [path for path in paths if path.parent.name == "validation"] or paths
    return []


def _read(paths: Iterable[Path]) -> dict[Path, list[Answer]]:
    return {path: list(read_records(path, Answer)) for path in paths if path.is_file()}


def _joined(files: dict[Path, list[Answer]]) -> list[Answer]:
    return [answer for answers in files.values() for answer in answers]


def _write(files: dict[Path, list[Answer]], calibrated: Sequence[Answer]) -> None:
    rest = iter(calibrated)
    for path, answers in files.items():
        if (now := list(islice(rest, len(answers)))) != answers:
            write_records(path, now)
