"""A record in place of a run.json that is damaged or gone, so that what the folder holds is not stranded."""

from rlmf.core.records import Question
from rlmf.data.splits import SPLITS
from rlmf.pipeline.config import TRAINING_SECTIONS, load_config
from rlmf.pipeline.folder import RunFolder, RunRecord
from rlmf.pipeline.stages import stages_of
from rlmf.support.errors import UserError
from rlmf.support.files import read_records


def rebuilt_record(folder: RunFolder, judge: str) -> RunRecord:
    """The stages that train, as the stored settings and data describe them. Answers are made again from the samples."""
    record = RunRecord(is_lost=True)
    if not any((folder.path / name).exists() for name in (*TRAINING_SECTIONS, "fut")):
        return record
    if not (folder.config.is_file() and all(folder.split(name).is_file() for name in SPLITS)):
        raise UserError(
            f"{folder.path / 'run.json'} is damaged or gone, and cannot be made again without config.yaml and data/. "
            "Restore one of them, or use another --out."
        )
    stored = load_config(str(folder.config), {"out": str(folder.path)})
    splits = {name: list(read_records(folder.split(name), Question)) for name in SPLITS}
    for stage in stages_of(stored, folder, splits, judge):
        if not stage.questions and any(path.exists() for path in stage.outputs):
            record.stages[stage.name] = stage.record(folder, "finished" if stage.outputs[0].exists() else "started")
    return record
