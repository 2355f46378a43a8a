"""The one verdict: which system to ship, chosen on some questions and certified on others."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal

from rlmf.analysis.answer_sets import AnswerSet, in_first_half, question_of
from rlmf.analysis.differences import difference_of
from rlmf.analysis.evidence import Evidence
from rlmf.analysis.lineup import Entrant
from rlmf.analysis.results import what_decides
from rlmf.analysis.summary import Assessments, Difference, Result, Ship, ShipVerdict
from rlmf.analysis.verdicts import Start, verdicts_of
from rlmf.core.systems import SYSTEMS, Cost, can_ship, label

Basis = Literal["validation", "half"]

# An interval needs only ten, but what ships should rest on more.
_FEWEST_QUESTIONS = 30
_WORTH_A_CHANGE_OF_READOUT = 0.02
_KINDS = {
    Cost.UNTRAINED: "the untrained model",
    Cost.SUPERVISED: "the fine-tuned model",
    Cost.REINFORCED: "the fully trained model",
}


@dataclass(frozen=True, eq=False)
class _Candidate:
    system: Entrant
    answers: AnswerSet
    """Those that choose."""

    @cached_property
    def result(self) -> Result:
        return what_decides(self.answers)

    @property
    def gain(self) -> float:
        """Systems differ in their spread of g, so cMFG* itself does not compare them."""
        gain = self.result.gain_over_constant
        return gain.value if gain else -1

    @property
    def cost(self) -> tuple[Cost, int]:
        """What a user's own system cost is unknown. Keeping the earlier one, their baseline, costs nothing."""
        role = self.system.role
        return (SYSTEMS[role].cost, 0) if role else (Cost.UNTRAINED, self.system.order)


@dataclass(frozen=True)
class _Choice:
    system: Entrant
    basis: Basis | None
    reasons: list[str]


def best_of(evidence: Evidence) -> str | None:
    """The system that would be chosen, whatever its verdict. None if none has a confidence that can be scored."""
    return choice.system.name if (choice := _choose(evidence)) else None


def ship_of(evidence: Evidence, results: Sequence[Result]) -> Ship:
    """Choose a system, and certify it on questions that chose nothing. Certifying never changes the choice.

    Validation answers choose. Where a system has under 30, and half of its test answers are more, one half of the
    questions chooses and the other certifies. All datasets are pooled. Prompts, `fut` and circular scores are only
    there to be compared with. `results` are those of all the reported answers.
    """
    if (choice := _choose(evidence)) is None:
        return _nothing_to_ship(evidence)
    name = choice.system.name
    own = [result for result in results if result.system == name]
    found, assessments = _certify(evidence, choice, own)
    graded = sum(result.graded for result in own)
    accuracy = sum((result.accuracy or 0) * result.graded for result in own) / graded if graded else None
    readout = _readout(evidence, name)
    role = choice.system.role
    what = f"{_KINDS[SYSTEMS[role].cost]} ({name})" if role else name
    what += f" with the {readout} read-out" if readout else ""
    verdict, sentence = _decide(what, found, assessments, choice.basis, on_test=evidence.is_of_test)
    right = (
        "its accuracy is unknown, for lack of labels"
        if accuracy is None
        else f"{accuracy:.1%} of its answers are right"
    )
    reasons = [*choice.reasons, *_grounds(found, assessments, choice.basis), *_caveats(own, readout)]
    others = (r.system for r in results if r.beats_constant and can_ship(evidence.systems[r.system].role))
    if not any(result.beats_constant for result in own) and (passing := ", ".join(dict.fromkeys(others))):
        reasons.append(f"On these questions {passing} did beat a constant, but to choose by them would flatter it.")
    if choice.basis == "half" and verdict == "too few questions" and all(result.beats_constant for result in own):
        reasons.append(
            "On both halves together it beats a constant, which is what a report on it alone goes by. "
            "Here one half is left out, since the questions that chose it would flatter it."
        )
    return Ship(
        system=name,
        readout=readout,
        verdict=verdict,
        reasons=list(dict.fromkeys(reasons)),
        sentence=f"{sentence}, and {right}.",
        accuracy=accuracy,
        gain_over_constant=found.gain_over_constant if found else None,
        chosen_on=choice.basis,
    )


def _choose(evidence: Evidence) -> _Choice | None:
    scored = {name: of for name, of in _contenders(evidence).items() if len(of.scored) and not of.circular}
    systems = [evidence.systems[name] for name in scored]
    if len(systems) < 2:
        return _Choice(systems[0], None, []) if systems else None
    in_test = frozenset().union(*(of.named_questions for of in scored.values()))
    validation = [_validation(evidence, scored[each.name], in_test) for each in systems]
    # On a handful of questions everything ties, and the cheapest would win however bad it is.
    enough = min(_FEWEST_QUESTIONS, *(len(of.scored) / 2 for of in scored.values()))
    basis: Basis = "validation" if all(len(of.scored) >= enough for of in validation) else "half"
    sets = validation if basis == "validation" else [scored[each.name].where(in_first_half) for each in systems]
    candidates = [_Candidate(system, of) for system, of in zip(systems, sets, strict=True)]
    if evidence.baseline:
        candidates = [
            replace(each, system=replace(each.system, order=-1)) if each.system.name == evidence.baseline else each
            for each in candidates
        ]
    best, reasons = _cheapest_of_the_best(candidates)
    questions = best.result.questions
    where = (
        f"{questions:,} validation questions" if basis == "validation" else f"one half of the questions ({questions:,})"
    )
    return _Choice(evidence.systems[best.system.name], basis, [f"It was chosen on {where}: {'; '.join(reasons)}."])


def _contenders(evidence: Evidence) -> dict[str, AnswerSet]:
    """A baseline is there to be compared with, and stands in only where nothing else was asked for a confidence."""
    every = {name: _reported(evidence, name) for name in evidence.systems}
    own = {name: of for name, of in every.items() if can_ship(evidence.systems[name].role)}
    return every if all(of.plain for of in own.values()) else own


def _cheapest_of_the_best(candidates: list[_Candidate]) -> tuple[_Candidate, list[str]]:
    """Each test drops those that fail it by more than chance, and leaves at least one. Accuracy comes before gain."""
    lost: dict[str, str] = {}

    @cache
    def less(candidate: _Candidate, leader: _Candidate) -> Difference | None:
        return None if candidate is leader else difference_of(candidate.answers, leader.answers)

    def left() -> list[_Candidate]:
        return [each for each in candidates if each.system.name not in lost]

    def drop(fails: Callable[[_Candidate], bool], why: str) -> None:
        if len(failing := list(filter(fails, left()))) < len(left()):
            lost.update((each.system.name, why) for each in failing)

    def trails_in_gain(candidate: _Candidate) -> bool:
        change = less(candidate, max(left(), key=lambda each: each.gain))
        return bool(change and change.gain_over_constant and change.gain_over_constant.is_below_zero)

    def trails_in_accuracy(candidate: _Candidate) -> bool:
        change = less(candidate, max(left(), key=lambda each: each.result.accuracy or 0))
        return bool(change and change.accuracy and change.accuracy.is_below_zero)

    drop(lambda each: 2 * (each.result.failed + each.result.cut) > each.result.n, "seldom finishes its answers")
    drop(lambda each: not each.result.beats_constant and trails_in_gain(each), "was not shown to beat a constant")
    drop(trails_in_accuracy, "is less accurate")
    drop(trails_in_gain, "has a worse confidence")
    best = min(left(), key=lambda each: (each.cost, -each.gain, each.system.order))
    for each in left():
        costs_more = each.cost[0] > best.cost[0]
        lost[each.system.name] = "was not shown to be better" + (", and costs more training" if costs_more else "")
    return best, [f"{label(each.system.name)} {lost[each.system.name]}" for each in candidates if each is not best]


def _reported(evidence: Evidence, system: str) -> AnswerSet:
    return AnswerSet.pooled([of for of in evidence.reported if of.system == system])


def _validation(evidence: Evidence, test: AnswerSet, in_test: frozenset[str]) -> AnswerSet:
    """Those of the same weights as the test answers, and on other questions."""
    sets = [of for (system, _), of in evidence.validation.items() if system == test.system]
    steps = {answer.checkpoint for answer in test.answers}
    every = AnswerSet.pooled(sets) if sets else replace(test, rows=[], failed=[])
    return every.where(lambda answer: answer.checkpoint in steps and question_of(answer) not in in_test)


def _certify(evidence: Evidence, choice: _Choice, own: Sequence[Result]) -> tuple[Result | None, Assessments | None]:
    """Its figures, and the answers to the three questions, on the reported questions that chose nothing.

    A fall in accuracy is looked for in all of them. It can only count against the choice, and a half might hide it.
    """
    whole = _reported(evidence, choice.system.name)
    of = whole.where(lambda each: not (each.used_to_choose or (choice.basis == "half" and in_first_half(each))))
    if of is whole and len(own) == 1:
        return own[0], own[0].verdicts
    if not of.rows:
        return None, None
    start = None
    if first := next((each.accuracy_baseline for each in own if each.accuracy_baseline), None):
        before = _reported(evidence, first)
        start = Start(evidence.systems[first], what_decides(before), difference_of(whole, before))
    result = what_decides(of)
    return result, verdicts_of(result, of, start, alone=False)


def _decide(
    what: str, found: Result | None, answers: Assessments | None, basis: Basis | None, *, on_test: bool
) -> tuple[ShipVerdict, str]:
    unsure = f"Too few questions to say whether to ship {what}"
    if not (on_test and found and answers and answers.beats_constant):
        return "too few questions", f"{unsure}: it has answered no test questions that were kept apart"
    beats, refusal = answers.beats_constant, f"Do not ship {what}{', the best candidate' if basis else ''}"
    if answers.accuracy_fell.answer == "yes":
        return "do not ship", f"{refusal}: its accuracy fell"
    if found.accuracy == 0 and found.graded >= _FEWEST_QUESTIONS:
        return "do not ship", f"{refusal}: it has nothing to be sure of"
    if beats.answer == "no":
        return "do not ship", f"{refusal}: its confidence says no more than one fixed number would"
    if beats.answer == "cannot tell" and not beats.questions_needed:
        fault = "most of its answers failed or were cut off" if beats.qualified else "its confidence cannot be read"
        return "do not ship", f"{refusal}: {fault}"
    if beats.answer == "yes" and found.questions >= _FEWEST_QUESTIONS:
        return "ship", f"Ship {what}: its confidence tells its firm answers from its guesses"
    parts = 2 if basis == "half" else 1
    if beats.questions_needed:
        lack = f"it takes about {parts * beats.questions_needed:,} to tell its confidence from luck"
    else:
        lack = f"a verdict takes at least {parts * _FEWEST_QUESTIONS}"
    return "too few questions", f"{unsure}: {lack}"


def _grounds(found: Result | None, answers: Assessments | None, basis: Basis | None) -> list[str]:
    if not (found and answers and answers.beats_constant):
        return ["A question that helped to choose a checkpoint or a prompt cannot certify it."]
    where = f"the other half ({found.questions:,})" if basis == "half" else f"{found.questions:,} questions"
    grounds = [f"Its confidence was checked on {where}. {answers.beats_constant.reason}"]
    if basis == "half" and (needed := answers.beats_constant.questions_needed):
        grounds[0] += f" With as many again to choose on, that makes {2 * needed:,}."
    if (fell := answers.accuracy_fell).answer != "cannot tell" or fell.questions_needed:
        grounds.append(f"Its accuracy: {fell.reason[0].lower()}{fell.reason[1:]}")
    if answers.predicts_being_right and answers.predicts_being_right.answer == "no":
        grounds.append("Its confidence does not predict being right: it can be firmly wrong.")
    return grounds


def _caveats(own: Sequence[Result], readout: str | None) -> list[str]:
    caveats = [note for result in own for note in result.readout_notes]
    answers = {r.dataset: r.verdicts.beats_constant.answer for r in own if r.verdicts and r.verdicts.beats_constant}
    if (failing := [name for name, answer in answers.items() if answer == "no"]) and len(failing) < len(own):
        caveats.append(f"Do not rely on its confidence for {', '.join(failing)}: there it does not beat a constant.")
    leads = [r.cmfg_star_by_readout.get("tokens", 0) - (r.cmfg_star or 0) for r in own]
    if readout in ("sampled", "expected") and not caveats and min(leads) > _WORTH_A_CHANGE_OF_READOUT:
        caveats.append("Its token probabilities score higher than the number that it states. Try `--set readout=best`.")
    return caveats


def _readout(evidence: Evidence, system: str) -> str | None:
    if calibration := next(file for (name, _), file in evidence.files.items() if name == system).calibration():
        return calibration.readout
    held = Counter(answer.readout for of in evidence.reported if of.system == system for answer in of.answers)
    return held.most_common(1)[0][0]


def _nothing_to_ship(evidence: Evidence) -> Ship:
    reasons = []
    verdict: ShipVerdict = "do not ship"
    for name, of in _contenders(evidence).items():
        if of.plain:
            reasons.append(f"{name} has no confidence: it states none, and gave no token probabilities.")
        elif lack := of.why_no_confidence or ("Its score is circular." if of.circular else None):
            reasons.append(f"{name}: {lack}")
        elif not any(of.sentences):
            reasons.append(f"No answer of {name} has a sentence that could be read.")
        else:
            verdict = "too few questions"
            reasons.append(f"No answer of {name} was compared with other samples. Run `rlmf score`.")
        if len(of.labelled):
            reasons[-1] += f" {of.correct[of.labelled].mean():.1%} of its answers are right."
    opening = "Do not ship" if verdict == "do not ship" else "Too few questions to say what to ship"
    sentence = f"{opening}: no system here has a confidence that could be scored."
    return Ship(system=None, readout=None, verdict=verdict, reasons=reasons, sentence=sentence)
