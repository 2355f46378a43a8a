"""The floor that training has to beat, and whether what training buys is worth its cost."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from rlmf.analysis.answer_sets import AnswerSet, question_of
from rlmf.analysis.differences import gains_over
from rlmf.analysis.lineup import Entrant, Lineup
from rlmf.analysis.summary import OverTheFloor, Result, Summary, TokenFloor
from rlmf.analysis.verdicts import GAIN_THAT_MATTERS
from rlmf.core.systems import BASE, label
from rlmf.metrics.bootstrap import FEWEST_ROWS, Estimate
from rlmf.readouts.table import STATED


def best_readout(result: Result, of: AnswerSet, validation: AnswerSet | None) -> str | None:
    """The highest on validation questions, if there are enough. On the reported ones, it would flatter itself."""
    other = validation and validation.where(lambda answer: question_of(answer) not in of.named_questions)
    if not other or other.count_questions(other.scored) < FEWEST_ROWS:
        return None
    scores = {name: each.cmfg_star() for name, each in other.under_each_readout.items() if name in result.readouts}
    return max(scores, key=scores.__getitem__, default=None)


def floors_among(results: Mapping[str, Result], best: Mapping[str, str | None], lineup: Lineup) -> list[TokenFloor]:
    """Of the untrained systems that have token probabilities, on one dataset. `best` has each one's read-out."""
    floors = []
    for name, result in results.items():
        system, scores, constant = lineup[name], result.cmfg_star_by_readout, result.constant_cmfg_star
        # Under a name of the user's, the model as it came is the only system of an audit, or one that writes no tags.
        is_untrained = system.is_the_users and (len(results) == 1 or result.expressed_by == ["tokens"])
        if (system.role == BASE or is_untrained) and "tokens" in scores and constant:
            reported = result.readout if result.readout in scores.keys() - STATED else None
            readout = best[name] or reported or "tokens"
            figures = {"cmfg_star": scores[readout], "gain_over_constant": scores[readout] - constant}
            floors.append(TokenFloor(system=name, dataset=result.dataset, readout=readout, **figures))
    return floors


def over_the_floor(
    floors: Sequence[TokenFloor],
    results: Mapping[str, Result],
    sets: Mapping[str, AnswerSet],
    best: Mapping[str, str | None],
    lineup: Lineup,
) -> list[OverTheFloor]:
    """Each trained system on one dataset, against the model that it started from or else the first floor."""
    found, by_system = [], {floor.system: floor for floor in floors}
    for name, result in results.items():
        if floors and lineup[name].is_trained and result.readouts and not result.circular:
            floor = by_system.get(result.accuracy_baseline or "", floors[0])
            if gains := gains_over(sets[name], sets[floor.system], floor.readout):
                own = next(each for each in (best[name], result.readout, *gains) if each and each in gains)
                found.append(
                    OverTheFloor(system=name, dataset=result.dataset, floor=floor.system, readout=own, by_readout=gains)
                )
    return found


def what_training_buys(summary: Summary, systems: Mapping[str, Entrant]) -> str:
    """Of the headline if it is trained, or else of the most trained system that states a number.

    Training is called not worth its cost only if the intervals rule out that any of its read-outs gains 0.02 more than
    the floor.
    """
    stating = [r for r in summary.results if systems[r.system].is_trained and "sampled" in r.readouts]
    if not stating:
        return ""
    name = max((r.system for r in stating), key=lambda each: (each == summary.headline, systems[each].place))
    own = [result for result in stating if result.system == name]
    gains = [result.readouts["sampled"].gain_over_constant for result in own]
    beats = any(gain.is_above_zero for gain in gains)
    how = "beats" if beats else "loses to" if all(gain.is_below_zero for gain in gains) else "is not shown to beat"
    told = [
        "What training buys is a number in the text, which works under any server.",
        f"The one that {label(name)} samples {how} the best constant: {_figure(gains)}.",
    ]
    if gaps := [result.sampled_less_expected for result in own if result.sampled_less_expected]:
        told.append(f"Its cMFG* less that of the expected number is {_figure(gaps, counted=False)}.")
    if not (leads := [each for each in summary.over_the_floor if each.system == name]):
        return " ".join(told)
    best = [each.by_readout[each.readout] for each in leads]
    under = f"With the {' or '.join(dict.fromkeys(each.readout for each in leads))} read-out"
    if any(lead.is_above_zero for lead in best):
        told.append(f"{under}, it gains more than the floor: {_figure(best)}.")
    else:
        told.append(f"{under}, it is not shown to gain more than the floor: {_figure(best)}.")
        if any(each.interval is None for each in gains + best):
            told.append("The questions are too few to say whether training is worth its cost.")
        else:
            every = (each for lead in leads for each in lead.by_readout.values())
            is_ruled_out = all(each.interval and each.interval[1] < GAIN_THAT_MATTERS for each in every)
            where = " where a read-out can have the log-probabilities," if beats else ""
            told.append(f"So{where} training is {'not' if is_ruled_out else 'not shown to be'} worth its cost.")
    return " ".join(told)


def _figure(estimates: Sequence[Estimate], *, counted: bool = True) -> str:
    """One dataset's with its interval, or the mean over several."""
    mean = f"{fmean(each.value for each in estimates):+z.3f}"
    if len(estimates) == 1:
        return f"{mean} [{ends[0]:+z.3f}, {ends[1]:+z.3f}]" if (ends := estimates[0].interval) else mean
    clear = f", and above zero by more than chance on {sum(each.is_above_zero for each in estimates)} of them"
    return f"{mean} on average over {len(estimates)} datasets{clear if counted else ''}"
