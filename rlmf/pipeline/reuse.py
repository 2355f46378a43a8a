"""Which of the samples in a run folder a command may use again."""

from collections import defaultdict
from contextlib import suppress

from rlmf.core.records import Question
from rlmf.models.samples import Reuse, now
from rlmf.pipeline.config import Config
from rlmf.pipeline.folder import Redraw, RunFolder, RunRecord
from rlmf.support.errors import UserError
from rlmf.support.files import read_records


def reuse_for(config: Config, record: RunRecord, *, redraws: bool) -> Reuse:
    """With `redraws`, none that a hosted model gave before now. A redraw that was interrupted goes on."""
    if not config.endpoint:
        return Reuse(None, _row_ids(RunFolder.of(config)))
    last = record.redraws.get(config.model)
    since = now() if redraws and (last is None or last.is_finished) else last.since if last else None
    return Reuse(since, _row_ids(RunFolder.of(config)))


def note_redraw(record: RunRecord, config: Config, reuse: Reuse, *, is_finished: bool) -> None:
    last = record.redraws.get(config.model)
    if reuse.since and (is_finished or last is None or last.since != reuse.since):
        record.redraws[config.model] = Redraw(since=reuse.since, is_finished=is_finished)


def _row_ids(folder: RunFolder) -> dict[str, set[str | None]]:
    ids: dict[str, set[str | None]] = defaultdict(set)
    for path in (*folder.path.glob("eval/**/*.jsonl"), folder.split("test"), folder.split("validation")):
        with suppress(UserError, FileNotFoundError):
            for question in read_records(path, Question):
                ids[question.question].add(question.id)
    return dict(ids)
