"""Write summary.json and report.html."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlmf.core.errors import UserError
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


def write_report(
    paths: Sequence[Path], folder: Path, split: str = "test", error_rate: float | None = None
) -> list[Section]:
    if error_rate is not None and not 0 < error_rate < 1:
        raise UserError(f"--error-rate is {error_rate:g}, and must lie between 0 and 1. For 10%, write 0.1.")
    sets = read_answer_sets(paths, split)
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
