"""Evidence to its summary."""

from itertools import groupby

from rlmf.report import systems
from rlmf.report.answer_sets import AnswerSet
from rlmf.report.cautions import warnings_of
from rlmf.report.differences import difference_of
from rlmf.report.handover import handover_of
from rlmf.report.reading import Evidence
from rlmf.report.results import checkpoint_of, result_of
from rlmf.report.signals import signals_of
from rlmf.report.summary import Summary
from rlmf.report.verdicts import verdicts_of


def summarise(evidence: Evidence, error_rate: float | None) -> Summary:
    summary = Summary(headline=_headline(evidence.reported), notes=evidence.notes)
    for _, group in groupby(evidence.reported, key=lambda each: each.dataset):
        _add_dataset(summary, {each.system: each for each in group}, evidence, error_rate)
    chosen = {(of.system, of.dataset): {answer.checkpoint for answer in of.answers} for of in evidence.reported}
    for name, steps in evidence.checkpoints.items():
        # A checkpoint that is reported for lack of anything later was not chosen.
        picked = set() if name in evidence.unfinished else chosen.get(name, set())
        summary.checkpoints += [checkpoint_of(of, step, step in picked) for step, of in steps.items()]
    return summary


def _add_dataset(summary: Summary, sets: dict[str, AnswerSet], evidence: Evidence, error_rate: float | None) -> None:
    results = [result_of(of) for of in sets.values()]
    for result, of in zip(results, sets.values(), strict=True):
        baselines = [sets[name] for name in systems.baselines(of.system, sets)]
        differences = [difference_of(of, baseline) for baseline in baselines]
        from_start = next((each for each in differences if each.baseline == systems.starting_point(sets)), None)
        validation = evidence.validation.get((of.system, of.dataset))
        handover = handover_of(of, validation, _chose_a_checkpoint(evidence, of.system), error_rate)
        result.verdicts = verdicts_of(result, of, from_start, alone=len(sets) == 1)
        result.warnings = warnings_of(result, of, baselines, results, handover)
        summary.results.append(result)
        summary.differences += differences
        summary.handover.append(handover)
        summary.signals += signals_of(of)


def _chose_a_checkpoint(evidence: Evidence, system: str) -> frozenset[str]:
    sets = [of for (name, _), steps in evidence.checkpoints.items() if name == system for of in steps.values()]
    return frozenset().union(*(of.named_questions for of in sets))


def _headline(sets: list[AnswerSet]) -> str:
    """rlmf, or else the most trained. One whose score is circular or missing comes last."""

    def claim(of: AnswerSet) -> tuple[bool, bool, bool, tuple[int, bool, str]]:
        return not of.circular, len(of.scored) > 0, of.system == "rlmf", systems.place(of.system)

    return max(sets, key=claim).system
