"""The tables of docs/results.md, from whatever the study has finished."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.study import plan
from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.differences import difference_of
from rlmf.analysis.evidence import read_evidence
from rlmf.analysis.results import result_of
from rlmf.analysis.training_log import read_training_log
from rlmf.report.printer import with_interval
from rlmf.report.wording import number, signed
from rlmf.runs import RunFolder

_STATED = ("Sampled", "Expected", "Best constant", "Sampled, less the constant")
_F_PRED = "F_pred with F_gold"


def show(demo: Path, out: Path) -> None:
    """Print each table as Markdown. A row whose runs are unfinished is left out."""
    _print_table(["Seed", *_STATED, _F_PRED, "Accuracy", "Less the untrained model's"], _seeds(out))
    _print_table(["Pre-SFT", "Judge pairs", "Of them sent", *_STATED], _calls(demo, out))
    kinds = ((system, _answers(out, "kinds", system, [0])) for system in ("demo", "other-kinds"))
    _print_table(["Pre-SFT", *_STATED], ([system, *_stated(answers)] for system, answers in kinds if answers))
    _print_table(["Arm", "Seeds", *_STATED, _F_PRED, "Accuracy"], _arms(out))
    _print_table(["Paired difference", "Sampled", "Expected", "Accuracy", "Sampled, by seed"], _differences(out))
    _print_table(["Seed of RLMF", f"{_F_PRED} within groups, during RL"], _within_groups(out))


def _answers(out: Path, part: str, system: str, seeds: Iterable[int]) -> AnswerSet | None:
    """Pooled here, since the plan says which runs are seeds of one system."""
    runs = [run for seed in seeds if any((run := out / part / f"{system}-{seed}").glob("eval/*/*.jsonl"))]
    sets = [each for run in runs for each in read_evidence([run], "test").reported]
    rows = [row for each in sets for row in each.rows + each.failed]
    return AnswerSet.of(system, sets[0].dataset, rows) if sets else None


def _stated(answers: AnswerSet) -> list[str]:
    result = result_of(answers)
    scores = [*map(result.cmfg_star_by_readout.get, ("sampled", "expected")), result.constant_cmfg_star]
    return [*map(number, scores), signed(result.readouts["sampled"].gain_over_constant)]


def _of_itself(answers: AnswerSet) -> list[str]:
    result = result_of(answers)
    return [with_interval(result.estimate("self_judgment_correlation")), number(result.accuracy)]


def _seeds(out: Path) -> Iterator[list[str]]:
    for seed in plan.SEEDS:
        trained, base = (_answers(out, "seeds", system, [seed]) for system in ("rlmf", "base"))
        if trained and base:
            yield [str(seed), *_stated(trained), *_of_itself(trained), signed(difference_of(trained, base).accuracy)]


def _calls(demo: Path, out: Path) -> Iterator[list[str]]:
    for system, run in ({arm: out / "runs" / arm for arm in plan.CALLS} | {"demo": demo}).items():
        if answers := _answers(out, "calls", system, [0]):
            stages = RunFolder(run).recorded_stages()
            costs = [stages[name].judge_cost or {} for name in ("drafts", "sft-answers") if name in stages]
            pairs = (sum(cost[key] for cost in costs) for key in ("pairs_needed", "pairs_sent"))
            yield [system, *(f"{count:,}" for count in pairs), *_stated(answers)]


def _arms(out: Path) -> Iterator[list[str]]:
    for arm in ("start", *plan.ARMS):
        if answers := _answers(out, "trial", arm, plan.SEEDS):
            yield [arm, str(result_of(answers).seeds), *_stated(answers), *_of_itself(answers)]


def _differences(out: Path) -> Iterator[list[str]]:
    for pair in plan.COMPARISONS:
        seeds = [seed for seed in plan.SEEDS if all(_answers(out, "trial", arm, [seed]) for arm in pair)]
        ours, theirs = (_answers(out, "trial", arm, seeds) for arm in pair)
        if ours and theirs:
            gain = difference_of(ours, theirs)
            # The intervals resample questions alone, so these show what another training run may give.
            a, b = result_of(ours).cmfg_star_by_seed, result_of(theirs).cmfg_star_by_seed
            gains = *map(gain.cmfg_star_by_readout.get, ("sampled", "expected")), gain.accuracy
            yield [" - ".join(pair), *map(signed, gains), ", ".join(f"{a[seed] - b[seed]:+.3f}" for seed in a)]


def _within_groups(out: Path) -> Iterator[list[str]]:
    """RLMF can differ from the shuffled control only through this."""
    for seed in plan.SEEDS:
        if log := read_training_log(out / f"runs/rlmf-{seed}"):
            *_, last = log.curves["rlmf/self_judgment_rank_within_pooled"].values()
            yield [str(seed), f"{last:+.2f}"]


def _print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows)))
