"""The report on every answer in the run's folder. Other commands may have added some, so it is always written anew."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from typing_extensions import override

from rlmf.pipeline.stage import Forecast, Plan, Run, Stage
from rlmf.report.outputs import check_folder, follow_config, remove_report

if TYPE_CHECKING:
    from rlmf.report.page import Page


class ReportStage(Stage):
    """It writes report.html and summary.json, and gives the page that the command prints."""

    split: str
    is_recorded = False
    _page: "Page"

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if settings := plan.config.evaluate:
            plan.add(cls(name="report", command="evaluate", outputs=[], after=[], place="here", split=settings.split))

    @classmethod
    @override
    def make_way(cls, plan: Plan, outdated: Collection[str]) -> None:
        follow_config(plan.folder.path, plan.config.evaluate.error_rate if plan.config.evaluate else None)
        if outdated:
            remove_report(plan.folder.path)

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        check_folder(plan.folder.path)
        return Forecast()

    @override
    def run(self, run: Run) -> None:
        from rlmf.report.write import write_report

        self._page = write_report([run.folder.path], run.folder.path, self.split)

    @override
    def results(self, run: Run) -> list["Page"]:
        return [self._page]
