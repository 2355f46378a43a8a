"""Evidence to its summary."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from rlmf.analysis.answer_files import GivenPath
from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.categories import categories_of
from rlmf.analysis.cautions import warnings_of
from rlmf.analysis.conclusions import conclusions
from rlmf.analysis.differences import difference_of
from rlmf.analysis.evidence import Evidence, read_evidence
from rlmf.analysis.handover import DEFAULT_ERROR_RATE, handover_of
from rlmf.analysis.lineup import Lineup
from rlmf.analysis.results import checkpoint_of, result_of
from rlmf.analysis.shipping import best_of, ship_of
from rlmf.analysis.signals import signals_of
from rlmf.analysis.stand_in import findings_on
from rlmf.analysis.summary import Summary
from rlmf.analysis.verdicts import Start, verdicts_of
from rlmf.analysis.worth import best_readout, floors_among, over_the_floor, what_training_buys
from rlmf.core.systems import RLMF, SFT, label


def summarise(evidence: Evidence, error_rate: float | None) -> Summary:
    """All of summary.json. `error_rate` is the one that the user named for the hand-over, if any."""
    by_dataset = {
        dataset: {of.system: of for of in sets} for dataset, sets in groupby(evidence.reported, lambda of: of.dataset)
    }
    lineups = {dataset: evidence.lineup(dataset) for dataset in by_dataset}
    newest = _newest(evidence, lineups)
    summary = Summary(
        headline=newest,
        systems=sorted(evidence.systems, key=lambda name: evidence.systems[name].place),
        error_rate=error_rate or DEFAULT_ERROR_RATE,
        error_rate_named=error_rate is not None,
        notes=evidence.notes,
        alarms=[alarm for log in evidence.training for alarm in log.alarms],
    )
    for dataset, sets in by_dataset.items():
        _add_dataset(summary, sets, lineups[dataset], evidence, error_rate)
    for (system, _), difference in summary.natural_differences().items():
        is_a_candidate = system == newest or evidence.systems[system].is_the_users
        difference.gated = is_a_candidate and system != evidence.baseline
    if summary.is_of_logs:
        rows = (row for of in evidence.reported if of.system == newest for row in of.rows + of.failed)
        summary.ship = findings_on(summary, newest, was_asked=any(r.in_a_run or r.answer.expressed_by for r in rows))
    else:
        summary.ship = ship_of(evidence, summary.results)
    # Beside a user's own systems, or variants, the question is what changed, and so the newest stays in front.
    if all(system.role == name for name, system in evidence.systems.items()):
        summary.headline = summary.ship.system or newest
    _say_what_is_compared(summary, lineups)
    _note_falls(summary, evidence, newest)
    summary.what_training_buys = what_training_buys(summary, evidence.systems)
    chosen = {(of.system, of.dataset): {answer.checkpoint for answer in of.answers} for of in evidence.reported}
    for name, steps in evidence.checkpoints.items():
        # A checkpoint that is reported for lack of anything later was not chosen.
        picked = set() if name in evidence.unfinished else chosen.get(name, set())
        summary.checkpoints += [checkpoint_of(of, step, step in picked) for step, of in steps.items()]
    return summary


def as_one_system(given: GivenPath, split: str) -> GivenPath:
    """A name given to a path that holds several systems stands for the one that would ship."""
    if given.name is None or len((evidence := read_evidence([given.path], split)).systems) == 1:
        return given
    lineups = {of.dataset: evidence.lineup(of.dataset) for of in evidence.reported}
    return replace(given, only=evidence.systems[best_of(evidence) or _newest(evidence, lineups)].family)


def _add_dataset(
    summary: Summary, sets: dict[str, AnswerSet], lineup: Lineup, evidence: Evidence, error_rate: float | None
) -> None:
    files = {name: evidence.files[name, of.dataset] for name, of in sets.items()}
    results = {name: result_of(of, files[name].calibration(of_the_file=True)) for name, of in sets.items()}
    for name, of in sets.items():
        result, system = results[name], lineup[name]
        differences = {each.name: difference_of(of, sets[each.name]) for each in lineup.baselines(system)}
        start = None
        if first := lineup.starting_point(system):
            result.accuracy_baseline, start = first.name, Start(first, results[first.name], differences[first.name])
        else:
            result.reasons["accuracy_baseline"] = "It is the baseline, or the only system."
        handover = None
        if of.has_a_stand_in or not of.plain:
            validation = evidence.validation.get((of.system, of.dataset))
            handover = handover_of(of, validation, _chose_a_checkpoint(evidence, of.system), error_rate)
            summary.handover.append(handover)
        result.categories = categories_of(of, handover)
        result.verdicts = verdicts_of(result, of, start, alone=len(sets) == 1)
        result.warnings = warnings_of(result, of, [sets[each] for each in differences], [*results.values()], handover)
        summary.results.append(result)
        summary.differences += differences.values()
        summary.signals += signals_of(of)
    best = {
        name: best_readout(results[name], of, evidence.validation.get((of.system, of.dataset)))
        for name, of in sets.items()
    }
    floors = floors_among(results, best, lineup)
    summary.token_floors += floors
    summary.over_the_floor += over_the_floor(floors, results, sets, best, lineup)


def _chose_a_checkpoint(evidence: Evidence, system: str) -> frozenset[str]:
    sets = [of for (name, _), steps in evidence.checkpoints.items() if name == system for of in steps.values()]
    return frozenset().union(*(of.named_questions for of in sets))


def _newest(evidence: Evidence, lineups: Mapping[str, Lineup]) -> str:
    """rlmf, or else the most trained, and of a user's own the last. A circular score or a baseline comes after."""

    def claim(of: AnswerSet) -> tuple[bool, bool, bool, bool, tuple[int, int]]:
        lineup = lineups[of.dataset]
        system = lineup[of.system]
        is_baseline = system == lineup.named or (system.is_the_users and not lineup.baselines(system))
        return not of.plain, not of.circular, not is_baseline, system.role == RLMF, system.place

    return max(evidence.reported, key=claim).system


def _say_what_is_compared(summary: Summary, lineups: Mapping[str, Lineup]) -> None:
    sentences = []
    for result in summary.results:
        lineup = lineups[result.dataset]
        system = lineup[result.system]
        if result.system == summary.headline and (baselines := lineup.baselines(system)):
            summary.baseline = summary.baseline or baselines[0].name
            sentences.append(lineup.why(system, baselines[0]))
            if (start := lineup.starting_point(system)) and not (start == baselines[0] and start.is_the_users):
                lack = "" if start.is_untrained else ", for lack of the untrained model's answers"
                sentences.append(f"Accuracy is compared with {label(start.name)}{lack}.")
    summary.comparison = " ".join(dict.fromkeys(sentences))


def _note_falls(summary: Summary, evidence: Evidence, newest: str) -> None:
    """The headline's own verdict would not say where accuracy was lost, nor show a loss that RL made good."""
    for name in summary.systems:
        if (evidence.systems[name].role == SFT or name == newest) and name != summary.headline:
            fell = conclusions(summary, name)[-1]
            if any(verdict.answer == "yes" for verdict in fell.by_dataset.values()):
                summary.notes.append(f"The accuracy of {label(name)} fell. {fell.reason}")
