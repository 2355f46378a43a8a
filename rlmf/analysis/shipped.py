"""What a finished run or an export holds of one system: how it is asked, its fits, and what its report found."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from rlmf.analysis.summary import SUMMARY_FORMAT
from rlmf.core.systems import BASE, GRPO, RLMF, SFT
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import is_a_run, is_ours, model_in, most_trained_in
from rlmf.models.system import MeasuredSystem, read_system
from rlmf.readouts.best_signal import P_CORRECT, Over
from rlmf.readouts.calibration import CALIBRATION_FILE, Calibration, read_calibration
from rlmf.readouts.table import READOUTS, STATED
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import read_versioned, validated, write_json
from rlmf.support.own import is_own

logger = logging.getLogger(__name__)

ThresholdOn = Literal["confidence", "p_correct"]

_SYSTEM_FILE, _SUMMARY_FILE = "system.json", "summary.json"


class _StoredShip(BaseModel):
    model_config = ConfigDict(extra="allow")

    system: str | None = None
    readout: str | None = None
    verdict: str | None = None
    reasons: list[str] = []


class _StoredHandover(BaseModel):
    model_config = ConfigDict(extra="allow")

    system: str | None = None
    on: str = "confidence"
    over: Over = "mean"
    threshold: float | None = None
    check_failed: bool | None = None


class SummaryExcerpt(BaseModel):
    """The part of summary.json that is about using a system. An export's summary.json holds no more."""

    format: int = SUMMARY_FORMAT
    ship: _StoredShip | None = None
    results: list[dict[str, Any]] = []
    handover: list[_StoredHandover] = []

    @property
    def threshold(self) -> float | None:
        """The strictest over the datasets. None unless every one of them has a threshold that passed its check."""
        found = [
            each.threshold
            for each in self.handover
            if each.threshold is not None and not each.check_failed and each.on == self.threshold_on
        ]
        return max(found) if found and len(found) == len(self.handover) else None

    @property
    def threshold_on(self) -> ThresholdOn:
        """A threshold on a signal that stands in for a confidence, such as g, is of no use to one generation."""
        return "p_correct" if self.handover and self.handover[0].on == P_CORRECT else "confidence"

    @property
    def threshold_over(self) -> Over:
        """Which of an answer's confidences the threshold is held against."""
        return self.handover[0].over if self.handover else "weakest"

    def of(self, system: str | None) -> "SummaryExcerpt":
        """Only what it says of this system. The verdict is dropped if it is about another."""
        return SummaryExcerpt(
            ship=self.ship if system and self.ship and self.ship.system == system else None,
            results=[each for each in self.results if each.get("system") == system],
            handover=[each for each in self.handover if each.system == system],
        )

    def shipping(self, system: str | None, readout: str) -> "SummaryExcerpt":
        """The verdict is kept only if it is about this read-out."""
        if self.ship and self.ship.readout == readout:
            return self
        return self.model_copy(update={"ship": _StoredShip(system=system, readout=readout)})


@dataclass(frozen=True)
class ShippedSystem:
    """All that it takes to ask a system as it was measured, and to read its answers as the report did."""

    name: str | None
    """None for a model that no report is about."""
    model: str
    """What to give `Model`."""
    measured: MeasuredSystem
    calibration: Calibration | None
    summary: SummaryExcerpt
    is_recorded: bool = True
    """`measured` was written when it was evaluated, and not pieced together from what else there is."""

    @property
    def measured_readout(self) -> str:
        """The one that the report's figures and threshold are of."""
        reported = [each["readout"] for each in self.summary.results if each.get("readout")]
        if self.calibration:
            return self.calibration.readout
        return str(reported[0]) if reported else self.measured.profile.readout

    @property
    def readout(self) -> str:
        """The one that the verdict names, or else the one that was measured."""
        return (self.summary.ship and self.summary.ship.readout) or self.measured_readout

    @property
    def has_own_readout(self) -> bool:
        """It ships a user's `module:function`."""
        return is_own(self.readout)

    def save(self, folder: Path) -> None:
        """As an export holds it."""
        if self.has_own_readout:
            logger.warning(
                "The export holds no code. Whoever uses it needs the module of %s on PYTHONPATH, and must pass "
                "--readout %s. Plain transformers and vLLM do not apply it.",
                *(self.readout, self.readout),
            )
        self.measured.save(folder / _SYSTEM_FILE)
        write_json(folder / _SUMMARY_FILE, self.summary.model_dump(mode="json"))
        if self.calibration:
            self.calibration.save(folder / CALIBRATION_FILE)


def shipped_system(path: str | Path, system: str | None = None) -> ShippedSystem:
    """Of a run, the one named, or else the one that its report ships. An export or a model's folder holds only one."""
    folder = Path(path).expanduser()
    if is_ours(str(folder)) or (folder / _SYSTEM_FILE).is_file():
        found = _of_a_model(folder)
        if system not in (None, found.name):
            raise UserError(f"{path} holds one model, which is not the system {system!r:.60}. Name its run instead.")
        return found
    if not (is_a_run(folder) or RunFolder(folder).has_been_run):
        raise UserError(f"{path} is neither a run folder nor a model that rlmf saved. Name one, such as runs/demo.")
    run = RunFolder(folder)
    summary = _summary_in(folder)
    systems = _systems_of(run, summary)
    if system is None:
        system = _default_system(run, summary, systems)
    if system not in systems:
        raise UserError(
            f"{path} holds no system {system!r:.60} that can be asked. --system takes {', '.join(systems) or 'none'}. "
            f"`rlmf evaluate {path}` records each one that it measures. A system prompt goes in --system-prompt."
        )
    return _in_a_run(run, system, systems[system], summary)


def _default_system(run: RunFolder, summary: SummaryExcerpt, systems: dict[str, MeasuredSystem]) -> str:
    # This also refuses a run whose RL was interrupted.
    trained = Path(model_in(str(run.path))) if most_trained_in(run.path) else None
    if summary.ship and summary.ship.system:
        return summary.ship.system
    if trained:
        if trained.parent.name == SFT:
            logger.warning("%s has had no RL, so this is its pre-SFT model.", run.path)
        return _system_with(trained, run, systems) or trained.parent.name
    if (audited := str(run.settings().get("evaluate.system", BASE))) not in systems or _trains(run.settings()):
        raise UserError(f"The run {run.path} holds no trained or measured model yet. Finish it with `rlmf run`.")
    return audited


def _of_a_model(folder: Path) -> ShippedSystem:
    run = RunFolder(folder.resolve().parent.parent)
    if is_a_run(run.path):
        summary = _summary_in(run.path)
        systems = _systems_of(run, summary)
        if name := _system_with(folder, run, systems):
            return _in_a_run(run, name, systems[name], summary)
    summary, recorded = _summary_in(folder), read_system(folder / _SYSTEM_FILE)
    names = [summary.ship.system if summary.ship else None, *(each.get("system") for each in summary.results)]
    measured = recorded or _trained(".", saved_profile(folder))
    return ShippedSystem(
        next(filter(None, names), None),
        measured.model_name(RunFolder(folder)),
        measured,
        _calibration_at(folder / CALIBRATION_FILE),
        summary,
        is_recorded=recorded is not None,
    )


def _in_a_run(run: RunFolder, name: str, measured: MeasuredSystem, summary: SummaryExcerpt) -> ShippedSystem:
    if measured.is_in_run and not (run.path / measured.model).is_dir():
        raise UserError(f"The weights of {name} are gone from {run.path / measured.model}. Run `rlmf run {run.path}`.")
    calibration, is_recorded = _calibration_at(run.calibration(name)), run.system(name).is_file()
    return ShippedSystem(name, measured.model_name(run), measured, calibration, summary.of(name), is_recorded)


def _system_with(model: Path, run: RunFolder, systems: dict[str, MeasuredSystem]) -> str | None:
    own = (name for name, each in systems.items() if each.is_in_run)
    return next((name for name in own if Path(systems[name].model_name(run)).resolve() == model.resolve()), None)


def _systems_of(run: RunFolder, summary: SummaryExcerpt) -> dict[str, MeasuredSystem]:
    """A run of the first release has recorded none, and nor has one that is not evaluated yet."""
    recorded = {
        folder.name: system
        for folder in sorted(run.path.glob("eval/*"))
        if (system := read_system(run.system(folder.name)))
    }
    settings, reported = run.settings(), {result.get("system") for result in summary.results}
    by_rl = next((name for name in (RLMF, "shuffled", GRPO) if name in reported), RLMF)
    others = {
        name: _trained(str(model.relative_to(run.path)), saved_profile(model))
        for name, stage in {SFT: "sft", "esma": "esma", GRPO: "grpo", by_rl: "train"}.items()
        if is_ours(str(model := run.model(stage))) and not _system_with(model, run, recorded)
    }
    audited = str(settings.get("evaluate.system", BASE))
    if audited not in recorded and "model" in settings and not _trains(settings) and run.evaluation(audited).is_dir():
        others[audited] = _audited(settings, run.config)
    return others | recorded


def _trains(settings: dict[str, Any]) -> bool:
    return any(key.startswith(("sft.", "train.")) for key in settings)


def _trained(place: str, profile: Profile) -> MeasuredSystem:
    return MeasuredSystem(model=place, is_in_run=True, engine="transformers", profile=profile, writes_tags=True)


def _audited(settings: dict[str, Any], config: Path) -> MeasuredSystem:
    """The first release asked every audited model for tags."""

    def section(name: str) -> dict[str, Any]:
        return {key.partition(".")[2]: value for key, value in settings.items() if key.startswith(f"{name}.")}

    profile = {key: settings[key] for key in ("instruction", "readout") if key in settings}
    values = {
        "model": settings["model"],
        "endpoint": section("endpoint") or None,
        "engine": "hosted" if section("endpoint") else "transformers",
        "profile": profile | {"sampling": section("sampling")},
        "writes_tags": True,
    }
    return validated(MeasuredSystem, values, f"In {config}: ")


def _summary_in(folder: Path) -> SummaryExcerpt:
    path = folder / _SUMMARY_FILE
    return read_versioned(path, SummaryExcerpt, SUMMARY_FORMAT) if path.is_file() else SummaryExcerpt()


def _calibration_at(path: Path) -> Calibration | None:
    return read_calibration(path) if path.is_file() else None


def readout_of(shipped: ShippedSystem, asked: str | None) -> str:
    """The read-out that is asked for, if this system can give it, or else the one that ships."""
    has_a_fit = bool(shipped.calibration and shipped.calibration.fitted)
    if asked in (None, "best"):
        if shipped.readout == "best" or (shipped.readout == "fitted" and not has_a_fit):
            logger.warning("No read-out has been fitted or chosen for this model, so it takes tokens.")
            return "tokens"
        return shipped.readout if shipped.measured.writes_tags or shipped.readout not in STATED else "tokens"
    if is_own(asked):
        return asked
    if asked not in READOUTS:
        raise UserError(
            f"There is no read-out {asked!r:.40}. Take one of {', '.join(READOUTS)} and best, or module:function."
        )
    if READOUTS[asked].needs_tags and not shipped.measured.writes_tags:
        raise UserError(f"{shipped.name} states no confidence, so it has no {asked} read-out. Take tokens or fitted.")
    if asked == "fitted" and not has_a_fit:
        raise UserError("No read-out has been fitted for this model. Take tokens, or evaluate it with readout=best.")
    return asked


def allow_own_readout(path: str | Path, shipped: ShippedSystem, readout: str, asked: str | None) -> None:
    """A run may have come from someone else, so code that it names is imported only if its user names it too."""
    run = RunFolder.around(Path(path).expanduser().resolve())
    folder = run and run.settings().get("python_path")
    where = "on PYTHONPATH" + (f", and then in {folder}" if folder else "")
    if asked != readout:
        raise UserError(
            f"{path} ships the read-out {readout}, which is code that is run only if you name it. It is looked for "
            f"{where}. If you trust it, pass --readout {readout} (to Scorer, readout=; to score, --set readout=). "
            "Or name another read-out."
        )
    was_measured = readout == shipped.readout or (shipped.calibration and readout in shipped.calibration.scores)
    if folder and was_measured and str(folder) not in sys.path:
        sys.path.append(str(folder))
