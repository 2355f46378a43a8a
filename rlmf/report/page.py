"""What the page shows, and in which order."""

from collections import defaultdict
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlmf.analysis.answer_sets import AnswerSet
from rlmf.analysis.cautions import kind_of
from rlmf.analysis.conclusions import Conclusion, conclusions
from rlmf.analysis.evidence import Evidence
from rlmf.analysis.summary import Handover, Result, Summary
from rlmf.metrics.threshold import CHANCE_OF_FAILURE
from rlmf.readouts.table import READOUTS
from rlmf.report import category_tables, examples, tables, wording
from rlmf.report.canvas import Plot
from rlmf.report.plots import plots_of, signal_plots
from rlmf.report.training_plots import checkpoint_plot, training_plots

# More lines than this cannot be told apart, and more plots than this take minutes. The tables hold everything.
_MOST_LINES, _MOST_DATASETS = 6, 16


@dataclass(frozen=True)
class Section:
    """The plots and examples of one dataset."""

    dataset: str
    sets: list[AnswerSet]
    """The one in focus first, then those that it is compared with, then the others by falling score."""
    drawn: int
    plots: list[Plot]
    signal_plots: list[Plot]


@dataclass(frozen=True)
class Page:
    """A summary with its plots drawn. The terminal prints from it too, so the two agree."""

    summary: Summary
    sections: list[Section]
    training: list[Plot]

    @classmethod
    def of(cls, summary: Summary, evidence: Evidence) -> "Page":
        """This draws the plots: of the first 16 datasets, with up to six systems each."""
        datasets = dict.fromkeys(result.dataset for result in summary.results)
        sections = [
            _section(dataset, summary, evidence, with_plots=number < _MOST_DATASETS)
            for number, dataset in enumerate(datasets)
        ]
        scored = defaultdict(list)
        for checkpoint in summary.checkpoints:
            if checkpoint.cmfg_star:
                scored[checkpoint.dataset].append(checkpoint)
        per_checkpoint = [checkpoint_plot(*each) for each in sorted(scored.items())[:_MOST_DATASETS]]
        return cls(summary, sections, per_checkpoint + training_plots(evidence.training))

    @property
    def headline(self) -> list[Result]:
        """The results of the system that the first screen is about, one for each dataset."""
        return [result for result in self.summary.results if result.system == self.summary.headline]

    @property
    def handovers(self) -> list[Handover]:
        """Those of the system to ship, and of the headline where that is another."""
        systems = dict.fromkeys([self.summary.ship and self.summary.ship.system, self.summary.headline])
        return [each for system in systems for each in self.summary.handover if each.system == system]

    def categorised(self) -> list[Result]:
        """Those with several categories, the headline's first."""
        results = (result for result in self.summary.results if len(result.categories) > 1)
        return sorted(results, key=lambda result: result.system != self.summary.headline)

    def conclusions(self) -> list[Conclusion]:
        """Where no confidence is stated, only the questions that can be asked of them."""
        found = conclusions(self.summary, self.summary.headline)
        if not all(result.plain for result in self.summary.results):
            return found
        return [each for each in found[: 3 if len(self.summary.systems) > 1 else 2] if each.by_dataset]

    def readout_notes(self) -> list[str]:
        """Those that the verdict's reasons do not hold already."""
        told = self.summary.ship.system if self.summary.ship else None
        notes = (f"{r.system}: {note}" for r in self.summary.results if r.system != told for note in r.readout_notes)
        return list(dict.fromkeys(notes))

    def warnings_by_kind(self) -> dict[str, list[tuple[Result, str]]]:
        """Each warning's detail with its result, the headline's first."""
        grouped = defaultdict(list)
        for result in sorted(self.summary.results, key=lambda result: result.system != self.summary.headline):
            for warning in result.warnings:
                grouped[kind_of(warning)].append((result, warning.partition(": ")[2]))
        return grouped

    def html(self) -> str:
        """One file with no script, which works offline. Every text of the user's is escaped."""
        templates = Environment(
            loader=PackageLoader("rlmf.report", "templates"),
            autoescape=True,
            undefined=StrictUndefined,
        )
        templates.globals |= {"examples": examples, "tables": tables, "wording": wording, "kind_of": kind_of}
        templates.globals |= {"certainty": 1 - CHANCE_OF_FAILURE, "readouts": READOUTS, "categories": category_tables}
        template = templates.get_template("report.html.jinja")
        return template.render(page=self, summary=self.summary, conclusions=self.conclusions()).lstrip()


def _section(dataset: str, summary: Summary, evidence: Evidence, *, with_plots: bool) -> Section:
    every = {of.system: of for of in evidence.reported if of.dataset == dataset}
    sets = {name: of for name, of in every.items() if of.is_a_log or not of.plain} or every
    focus = summary.headline if summary.headline in sets else max(sets, key=summary.systems.index)
    baselines = [each.baseline for each in summary.differences if (each.system, each.dataset) == (focus, dataset)]
    results = [result for result in summary.results if result.dataset == dataset]
    by_score = [result.system for result in sorted(results, key=lambda r: (r.circular, -(r.cmfg_star or 0)))]
    ordered = [sets[name] for name in dict.fromkeys([focus, *baselines, *by_score]) if name in sets]
    if not with_plots:
        return Section(dataset, ordered, 0, [], [])
    with_signals = {signal.system for signal in summary.signals if signal.dataset == dataset}
    probed = next((of for of in ordered if of.system in with_signals), None)
    drawn = ordered[:_MOST_LINES]
    plots = plots_of(drawn, summary.error_rate)
    return Section(dataset, ordered, len(drawn), plots, signal_plots(probed) if probed else [])
