"""One system's fitted read-out, its `p_correct`, and the read-out that its answers then hold."""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from typing_extensions import override

from rlmf.analysis.fitting import FEWEST_TO_FIT, why_no_fitted
from rlmf.core.records import Answer
from rlmf.models.engine import ONE_COPY
from rlmf.models.model import Model
from rlmf.models.saved import identity
from rlmf.models.system import MeasuredSystem, read_system
from rlmf.pipeline.config import Config
from rlmf.pipeline.stage import Forecast, Plan, Run, Stage
from rlmf.pipeline.stages.evaluate import EvaluateStage
from rlmf.pipeline.systems import EvaluatedSystem
from rlmf.readouts.calibration import Calibration, read_calibration
from rlmf.readouts.own import try_readouts, with_own_readouts
from rlmf.readouts.states import States, read_states
from rlmf.support.errors import UserError
from rlmf.support.files import read_records, write_records
from rlmf.support.own import digest_of_its_file, is_own
from rlmf.support.progress import in_batches

logger = logging.getLogger(__name__)


class CalibrateStage(Stage):
    """It fits on validation answers, or where there are none, on each half to score the other. It draws nothing."""

    system: EvaluatedSystem
    validation: list[Path]
    test: list[Path]
    earlier: list[Path]
    """For other data: the answers that the run's own calibration was fitted on. They and it are left as they are."""

    @classmethod
    @override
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
                # Weights that this process loaded would stay on the GPU for the rest of the run.
                place="alone" if _may_read_states(plan, sources, earlier) else "here",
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
            for each in _own_readouts(plan.config):
                # So that an edit is scored. Where the code is not at hand, what it gave stands.
                key = f"read-out {each}"
                stage.fingerprint[key] = digest_of_its_file(each, plan.config.python_path) or recorded.get(key, "")
            stage.free = (*stage.fingerprint, *recorded)
            stage.moot = tuple(key for key in source.moot if key != "readout")

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        if names := _own_readouts(plan.config):
            plan.config.find_own_code()
            try_readouts(names, tagged=self.system.form == "tags")
        return super().check(plan, processes)

    @override
    def run(self, run: Run) -> None:
        from rlmf.analysis.calibrating import calibrate

        asked, saved = run.config.readout, run.folder.calibration(self.system.name)
        measured = self._measured(run)
        engine, sampling = shipped = measured.engine, measured.profile.sampling
        own = read_calibration(saved) if self.earlier and saved.is_file() else None
        if own:
            model = run.model(self.system.made_by, self.system.profile(run))
            engine, sampling = model.engine_name, model.profile.sampling
        unfitted = Calibration(readout=asked, asked=asked, engine=engine, sampling=sampling)
        validation, test = _read(self.validation, run.config), _read(self.test, run.config)
        if own and not own.mismatch(engine, sampling):
            earlier = _read(self.earlier, run.config)
            states = self._states(run, earlier | validation | test, unfitted) if own.with_states else None
            as_it_ships = own if own.asked == asked else None
            done = calibrate(unfitted, _joined(earlier), _joined(validation | test), states, as_it_ships)
            _write(validation | test, done.test)
        else:
            if own:
                logger.warning("%s It is fitted anew on these answers.", own.mismatch(engine, sampling))
            states = self._states(run, validation | test, unfitted)
            done = calibrate(unfitted, _joined(validation), _joined(test), states)
            _write(validation | test, [*done.validation, *done.test])
        if own is None or own.mismatch(*shipped):
            done.calibration.save(saved)
        if self.outputs[0] != saved:
            done.calibration.save(self.outputs[0])
        logger.info("The read-out of %s is %s.", self.system.name, done.calibration.readout)

    def _states(self, run: Run, files: dict[Path, list[Answer]], unfitted: Calibration) -> States | None:
        """Where there is enough to fit a head to them. If local weights can give none, a note says why."""
        if self.place == "here" or why_no_fitted(_joined(files)):
            return None
        measured = self._measured(run)
        name, why_not = measured.model_name(run.folder), None
        if unfitted.engine == "vllm":
            why_not = "vLLM gives none. To fit on them too, set engine.name=transformers"
        elif measured.identity not in (None, identity(name)):
            why_not = "the weights that answered are gone, or have changed"
        if why_not:
            unfitted.notes.append(f"`fitted` does without hidden states: {why_not}.")
            return None
        model, label = Model(name, self.system.profile(run), engine=ONE_COPY), f"Hidden states of {self.system.name}"
        batches = (batch for each in files.values() for batch in in_batches(label, each, "answers"))
        return read_states(model, batches, model.local.telling_layer)

    def _measured(self, run: Run) -> MeasuredSystem:
        """What calibration.json must hold for."""
        path = run.folder.system(self.system.name)
        if (measured := read_system(path)) is None:
            raise UserError(
                f"{path} is gone. Restore it, or remove {(self.test or self.validation)[0]}, "
                "and both are made again from the samples."
            )
        return measured


def _may_read_states(plan: Plan, sources: Sequence[EvaluateStage], earlier: Sequence[Path]) -> bool:
    questions = sum(len(each) for source in sources for each in source.questions.values())
    return not plan.config.endpoint and (questions >= FEWEST_TO_FIT or bool(earlier))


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


def _own_readouts(config: Config) -> list[str]:
    listed = (config.evaluate and config.evaluate.readouts) or []
    return list(dict.fromkeys(filter(is_own, [*listed, config.readout])))


def _read(paths: Iterable[Path], config: Config) -> dict[Path, list[Answer]]:
    if names := _own_readouts(config):
        config.find_own_code()
    files = {path: read_records(path, Answer) for path in paths if path.is_file()}
    return {path: [with_own_readouts(answer, names) for answer in answers] for path, answers in files.items()}


def _joined(files: dict[Path, list[Answer]]) -> list[Answer]:
    return [answer for answers in files.values() for answer in answers]


def _write(files: dict[Path, list[Answer]], calibrated: Sequence[Answer]) -> None:
    rest = iter(calibrated)
    for path, answers in files.items():
        if (now := list(islice(rest, len(answers)))) != list(read_records(path, Answer)):
            write_records(path, now)
