"""The page's tables, as rows of cells."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from rlmf.analysis.conclusions import conclusions
from rlmf.analysis.results import DOUBTFUL
from rlmf.analysis.signals import BANDS, signal_label
from rlmf.analysis.summary import Handover, Result, Signal, Summary, TradeOff
from rlmf.metrics.bootstrap import Estimate
from rlmf.readouts.best_signal import short_name
from rlmf.readouts.table import READOUTS
from rlmf.report.cells import Cell, Table, estimate_cell, figure_cell, gain_cell, table_of, tone_of
from rlmf.report.printer import shortened
from rlmf.report.wording import handed_over_on, named, number, readout, sampled, share, system_on_dataset

_SEVERAL = 1.1


def at_a_glance(summary: Summary, results: Sequence[Result], *, with_system: bool = True) -> Table:
    """For the first screen, which has no place for a circular score."""
    columns: dict[str, Callable[[Result], Cell]] = {
        "System": lambda r: Cell(r.system),
        "Read-out": lambda r: Cell(readout(r)),
        "Right": lambda r: Cell(share(r.accuracy)),
        "cMFG*": lambda r: Cell(number(r.cmfg_star)),
        "Constant": lambda r: Cell(number(r.constant_cmfg_star)),
        "Gain": lambda r: gain_cell(r.gain_over_constant, False, ""),
        "AUROC": lambda r: Cell(number(r.auroc)),
    }
    if summary.is_of_logs:
        columns = {
            "System": columns["System"],
            "Signal": lambda r: Cell(", ".join(map(short_name, r.signals_used)) or "none"),
            "Answers": lambda r: Cell(f"{r.n:,}"),
            "Labelled": lambda r: Cell(f"{r.graded:,}"),
            "Right": columns["Right"],
            f"A claim under {DOUBTFUL}": lambda r: Cell(share(r.doubtful)),
            "AUROC": columns["AUROC"],
        }
    if not with_system:
        del columns["System"]
    return table_of(summary, [result for result in results if not result.circular], columns, lambda _: "")


def within_answers(summary: Summary, results: Sequence[Result]) -> Table:
    """For answers of several sentences."""
    columns: dict[str, Callable[[Result], Cell]] = {
        "System": lambda r: Cell(r.system),
        "Distinct sentences": lambda r: Cell(number(r.distinct_sentences, 2)),
        "Correlation of c and g": figure_cell("within_answer_correlation"),
        "Over answers": lambda r: Cell(f"{r.within_answer_n:,}"),
    }
    held = [r for r in results if (r.distinct_sentences or 0) > _SEVERAL and not (r.plain or r.circular)]
    return table_of(summary, held, columns)


def signal_spread(summary: Summary) -> Table:
    """For each signal from 0 to 1: the share of answers in each fifth, and what it costs."""

    def band(place: int) -> Callable[[Signal], Cell]:
        return lambda s: Cell(f"{s.spread[place]:.0%}")

    columns: dict[str, Callable[[Signal], Cell]] = {
        "Signal": lambda s: Cell(signal_label(s.signal)),
        "Answers": lambda s: Cell(f"{s.answers:,}"),
        "Mean": lambda s: Cell(number(s.mean, 2)),
    }
    columns |= {f"{place / BANDS:g} to {(place + 1) / BANDS:g}": band(place) for place in range(BANDS)}
    columns["For each new answer it takes"] = lambda s: Cell("", s.cost.replace(", and", ",\nand"))
    return table_of(summary, [s for s in summary.signals if s.spread], columns, system_on_dataset)


def by_readout(
    summary: Summary, results: Sequence[Result], *, in_full: bool = False, with_system: bool = True
) -> Table:
    """A row for each read-out of each system. Without `in_full`, it fits a terminal.

    There it follows `at_a_glance`, and so leaves out the read-out that each system has in that table.
    """
    floors = {(each.system, each.dataset): each.by_readout for each in summary.over_the_floor}
    changes, groups = summary.natural_differences(), dict[str, list[dict[str, Cell]]]()

    def paired(gain: Estimate | None) -> Cell:
        return gain_cell(gain, False, "") if gain else Cell("")

    for r in sorted(results, key=lambda r: (r.dataset, summary.systems.index(r.system))):
        change = changes.get((r.system, r.dataset))
        for name in (each for each in dict.fromkeys([*READOUTS, *r.readouts]) if each in r.readouts and not r.circular):
            if name == r.readout and not (in_full or r.plain):
                continue
            own = r.readouts[name]
            row = {
                "System": Cell(r.system),
                "Read-out" if in_full else "Other read-out": Cell(name),
                "cMFG*": estimate_cell(own.cmfg_star, ".3f") if in_full else Cell(number(own.cmfg_star.value)),
                "Constant": Cell(number(r.constant_cmfg_star)),
                "Gain": paired(own.gain_over_constant),
                "AUROC": Cell(number(r.auroc_by_readout.get(name))),
            }
            if in_full:
                difference = paired(change.cmfg_star_by_readout.get(name) if change else None)
                if change and difference.text:
                    below = f"{difference.below}\nover {shortened(change.baseline, 16)}"
                    difference = replace(difference, below=below.strip())
                row |= {
                    "Floor: per category": Cell(number(r.category_cmfg_star)),
                    "Floor: shuffled": Cell(number(own.shuffled_cmfg_star)),
                    "Over tokens": paired(None if name == "tokens" else own.gain_over_tokens),
                    "Gain less the floor's": paired(floors.get((r.system, r.dataset), {}).get(name)),
                    "Paired difference": difference,
                }
            if not with_system:
                del row["System"]
            groups.setdefault(r.dataset, []).append(row)
    every = [row for rows in groups.values() for row in rows]
    columns = [name for name in next(iter(every), {}) if any(row[name].text for row in every)]
    return Table(columns, {key: [[row[name] for name in columns] for row in rows] for key, rows in groups.items()}, [])


def self_judgments(summary: Summary, results: Sequence[Result]) -> Table:
    """For the systems that judged their own answers."""
    columns: dict[str, Callable[[Result], Cell]] = {
        "System": lambda r: Cell(r.system),
        "Rank correlation of F_pred and F_gold": figure_cell("self_judgment_correlation"),
        "Answers": lambda r: Cell(f"{r.self_judgment_n:,}"),
    }
    return table_of(summary, [result for result in results if result.self_judgment_n], columns)


def p_correct(summary: Summary, results: Sequence[Result]) -> Table:
    """How well it is calibrated, for the systems that have one."""
    names = {"ECE": "p_correct_ece", "Brier score": "p_correct_brier", "AUROC": "p_correct_auroc"}
    columns: dict[str, Callable[[Result], Cell]] = {"System": lambda r: Cell(r.system)}
    held = [result for result in results if result.p_correct_ece is not None and not result.circular]
    return table_of(summary, held, columns | {label: figure_cell(name) for label, name in names.items()})


def trade_off(of: Handover) -> Table:
    """What each threshold hands over and, where there are labels, the errors that it leaves."""

    def row(each: TradeOff) -> list[Cell]:
        chosen = {of.provisional_threshold: "provisional", of.threshold: "failed" if of.check_failed else "guaranteed"}
        return [
            Cell(f"{each.threshold:.2f}", chosen.get(each.threshold, "")),
            Cell(share(each.handed_over)),
            estimate_cell(each.errors_left, ".1%", "No labelled answer reaches it."),
            Cell(f"{each.answered:,}"),
        ]

    columns = [f"Least {handed_over_on(of)}", "Handed over", "Errors left", "Labelled answers"]
    kept = len(columns) if any(each.answered for each in of.trade_off) else 2
    return Table(columns[:kept], {"": [row(each)[:kept] for each in of.trade_off]} if of.trade_off else {}, [])


def verdicts(summary: Summary) -> Table:
    """The three questions, for every system over all its datasets."""
    rows = []
    for results in _by_system(summary):
        cells = [
            Cell(each.answer, tone=each.tone, hint=each.reason) for each in conclusions(summary, results[0].system)
        ]
        rows.append([_system(results), *cells])
    return Table(["System", "Beats a constant?", "Predicts being right?", "Accuracy fell?"], {"": rows}, [])


def overview(summary: Summary) -> Table:
    """cMFG* above its best constant, with a row for each system and a column for each dataset."""
    datasets, rows = list(dict.fromkeys(result.dataset for result in summary.results)), []
    for results in _by_system(summary):
        if all(r.plain for r in results):
            continue
        scored = {r.dataset: r for r in results if r.cmfg_star is not None}
        cells = {
            dataset: Cell(number(r.cmfg_star), number(r.constant_cmfg_star), tone_of(r.gain_over_constant, r.circular))
            for dataset, r in scored.items()
        }
        mean = Cell("n/a", hint="It is not scored on every dataset.")
        if len(scored) == len(datasets):
            score, floor = (fmean(getattr(r, name) for r in results) for name in ("cmfg_star", "constant_cmfg_star"))
            mean = Cell(number(score), number(floor))
        rows.append([_system(results), mean, *(cells.get(dataset, Cell("n/a")) for dataset in datasets)])
    return Table(["System", "Mean", *datasets], {"": rows}, [])


def scores(summary: Summary) -> Table:
    """The main table: cMFG* with its three floors, the gain, and accuracy."""
    natural = summary.natural_differences()

    def against_its_baseline(r: Result) -> Cell:
        if (difference := natural.get((r.system, r.dataset))) is None:
            return Cell("")
        cell = gain_cell(difference.cmfg_star, difference.circular, difference.reasons.get("cmfg_star", ""))
        return Cell(
            cell.text,
            f"{cell.below}\nover {named(shortened(difference.baseline, 16), difference.circular)}".strip(),
            cell.tone,
            cell.hint,
        )

    return table_of(
        summary,
        summary.results,
        {
            "System": lambda r: _system([r]),
            "Questions": lambda r: Cell(f"{r.questions:,}", f"{r.seeds} seeds" if r.seeds > 1 else ""),
            "cMFG*": figure_cell("cmfg_star"),
            "Floor: best constant": figure_cell("constant_cmfg_star"),
            "Floor: per category": figure_cell("category_cmfg_star"),
            "Floor: shuffled": figure_cell("shuffled_cmfg_star"),
            "Gain over the constant": lambda r: gain_cell(
                r.gain_over_constant, r.circular, r.reasons.get("cmfg_star", "")
            ),
            "Paired difference": against_its_baseline,
            "Accuracy": figure_cell("accuracy"),
            "Readable": figure_cell("readable", share),
            "Cut off": figure_cell("cut_off", share),
            "Failed": lambda r: Cell(f"{r.failed:,}"),
        },
    )


def samples(summary: Summary) -> Table:
    """How many answers failed, were cut off or were graded, and when they were drawn."""
    return table_of(
        summary,
        summary.results,
        {
            "System": lambda r: _system([r]),
            "Answers": lambda r: Cell(f"{r.n:,}"),
            "Failed": lambda r: Cell(f"{r.failed:,}"),
            "Cut off": lambda r: Cell(f"{r.cut:,}"),
            "Graded": lambda r: Cell(f"{r.graded:,}"),
            "Sampled": lambda r: Cell(sampled([r])),
        },
    )


def faithfulness(summary: Summary) -> Table:
    """The figures behind cMFG*, for the systems that state a confidence."""
    columns: dict[str, Callable[[Result], Cell]] = {
        "System": lambda r: _system([r]),
        "Rank correlation of c and g": figure_cell("rank_correlation"),
        "Mean of g": figure_cell("intrinsic_mean"),
        "Standard deviation of g": figure_cell("intrinsic_std"),
        "MFG": figure_cell("mfg"),
        "cMFG": figure_cell("cmfg"),
        "Refused": figure_cell("refused", share),
    }
    if any(r.cmfg_star_by_readout for r in summary.results):
        columns["Readable as sampled"] = figure_cell("readable_as_sampled", share)
    if any(r.cmfg_star_by_seed for r in summary.results):
        columns["cMFG* by seed"] = lambda r: _listed(r.cmfg_star_by_seed)
    return table_of(summary, _stating(summary), columns)


def calibration(summary: Summary) -> Table:
    """The confidence, or the signal in its place, against being right."""
    names = {"AUROC": "auroc", "Brier score": "brier", "ECE": "ece", "RMS calibration error": "rms_calibration_error"}
    names |= {"Log loss": "log_loss", "Area under risk": "aurc"}
    columns: dict[str, Callable[[Result], Cell]] = {"System": lambda r: _system([r])}
    held = [result for result in summary.results if result.has_a_stand_in or not result.plain]
    return table_of(summary, held, columns | {label: figure_cell(name) for label, name in names.items()})


def differences(summary: Summary) -> Table:
    """Every paired comparison. A colour marks a change that is more than chance."""
    return table_of(
        summary,
        summary.differences,
        {
            "System": lambda d: Cell(named(f"{d.system} less {d.baseline}", d.circular)),
            "Shared questions": lambda d: Cell(f"{max(d.n, d.labelled):,}"),
            "cMFG*": lambda d: gain_cell(d.cmfg_star, d.circular, d.reasons.get("cmfg_star", "")),
            "Gain over the constant": lambda d: gain_cell(
                d.gain_over_constant, d.circular, d.reasons.get("cmfg_star", "")
            ),
            "Accuracy": lambda d: gain_cell(d.accuracy, False, d.reasons.get("accuracy", "")),
            "AUROC": lambda d: gain_cell(d.auroc, d.circular, d.reasons.get("auroc", "")),
            "Brier score": lambda d: gain_cell(d.brier, d.circular, d.reasons.get("brier", ""), lower_is_better=True),
        },
    )


def handover(summary: Summary, shown: Sequence[Handover]) -> Table:
    """Each threshold with its check, or why there is none."""
    circular = _circular(summary)

    def questions(h: Handover, count: int, by_halves: str, otherwise: str) -> Cell:
        return Cell(f"{count:,}", by_halves if h.fitted_on == "half" else otherwise) if h.fit_questions else Cell("")

    def outcome(h: Handover) -> Cell:
        if h.threshold is not None:
            below, tone = ("check failed", "bad") if h.check_failed else ("", "good")
            return Cell(f"{h.threshold:.2f}", below, tone, h.reason)
        needs = f"needs about {h.questions_needed:,} questions" if h.questions_needed else ""
        if h.provisional_threshold is not None:
            return Cell(f"{h.provisional_threshold:.2f}", f"provisional\n{needs}".strip(), "mixed", h.reason)
        return Cell("None does" if h.outcome == "none" else "Cannot tell", needs, hint=h.reason)

    return table_of(
        summary,
        shown,
        {
            "System": lambda h: Cell(named(h.system, (h.system, h.dataset) in circular)),
            "Threshold": outcome,
            "On": lambda h: Cell(handed_over_on(h)),
            "Still answered": lambda h: Cell("" if h.coverage is None else share(h.coverage)),
            "Wrong in the check": lambda h: estimate_cell(h.check_error, ".1%") if h.check_error else Cell(""),
            "Fitted on": lambda h: questions(h, h.fit_questions, "one half", "validation"),
            "Checked on": lambda h: questions(h, h.check_questions, "the other", "test"),
        },
    )


def confidence_signals(summary: Summary) -> Table:
    """How well each signal predicts being right, and its cost in tokens where the answers say."""
    circular = _circular(summary)

    def name(s: Signal) -> Cell:
        return Cell(named(signal_label(s.signal), s.signal == "stated" and (s.system, s.dataset) in circular))

    tokens: dict[str, Callable[[Signal], Cell]] = {
        "Tokens per answer": lambda s: Cell(number(s.tokens, 1), hint=s.reasons.get("tokens", ""))
    }
    return table_of(
        summary,
        summary.signals,
        {
            "Signal": name,
            "Answers": lambda s: Cell(f"{s.n:,}"),
            "AUROC": lambda s: estimate_cell(s.auroc, ".3f", s.reasons.get("auroc", "")),
            "Brier score": lambda s: estimate_cell(s.brier, ".3f", s.reasons.get("brier", "")),
            "ECE": lambda s: estimate_cell(s.ece, ".3f", s.reasons.get("ece", "")),
        }
        | (tokens if any(signal.tokens is not None for signal in summary.signals) else {}),
        heading=system_on_dataset,
    )


def _stating(summary: Summary) -> list[Result]:
    return [result for result in summary.results if not result.plain]


def _by_system(summary: Summary) -> list[list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for result in summary.results:
        grouped.setdefault(result.system, []).append(result)
    return [grouped[system] for system in summary.systems]


def _circular(summary: Summary) -> set[tuple[str, str]]:
    return {(result.system, result.dataset) for result in summary.results if result.circular}


def _system(results: Sequence[Result]) -> Cell:
    rated = {"llm": "hedges rated by an LLM", "map": "hedges read from the map", "none": "plain answers"}
    has_tags = any("tags" in result.expressed_by for result in results)
    rated["tokens"] = "some answers lack tags" if has_tags else "plain answers"
    below = sorted({rated[each] for result in results for each in result.expressed_by if each in rated})
    return Cell(named(results[0].system, any(result.circular for result in results)), "\n".join(below))


def _listed(values: dict[str, float]) -> Cell:
    return Cell("", "\n".join(f"{name}: {value:.3f}" for name, value in values.items()))
