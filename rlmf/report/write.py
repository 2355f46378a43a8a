"""Write summary.json and report.html."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlmf.core.files import write_json, write_text
from rlmf.report import wording
from rlmf.report.plots import expressed_against_intrinsic
from rlmf.report.reading import AnswerSet, read_answer_sets
from rlmf.report.summary import Difference, Result, summarise


@dataclass(frozen=True)
class Section:
    """All that is known of one dataset. The last system is the most trained."""

    sets: list[AnswerSet]
    results: list[Result]
    differences: list[Difference]


def write_report(paths: Sequence[Path], folder: Path) -> list[Section]:
    sets = read_answer_sets(paths)
    summary = summarise(sets)
    sections = [
        Section(
            [each for each in sets if each.dataset == dataset],
            [each for each in summary.results if each.dataset == dataset],
            [each for each in summary.differences if each.dataset == dataset],
        )
        for dataset in dict.fromkeys(each.dataset for each in sets)
    ]
    templates = Environment(loader=PackageLoader("rlmf.report", "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html.jinja")
    write_json(folder / "summary.json", summary.model_dump(mode="json"))
    write_text(
        folder / "report.html", page.render(sections=sections, wording=wording, plot=expressed_against_intrinsic)
    )
    return sections
