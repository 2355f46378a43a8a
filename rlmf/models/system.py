"""system.json: all that it takes to ask a system again as it was measured."""

from pathlib import Path

from pydantic import BaseModel

from rlmf.models.engine import Dtype, EngineName
from rlmf.models.profile import Profile
from rlmf.runs import RunFolder
from rlmf.support.files import read_versioned, write_json
from rlmf.transport.endpoint import Endpoint

SYSTEM_FORMAT = 1


class MeasuredSystem(BaseModel):
    """Which model answered, where, and under which prompt and sampling. A fit holds only for these."""

    format: int = SYSTEM_FORMAT
    model: str
    """A Hub id, a hosted model's name, an absolute path, or with `is_in_run` a path from the run's folder."""
    is_in_run: bool = False
    endpoint: Endpoint | None = None
    """It names the variable that holds a key, and never the key."""
    identity: str | None = None
    """Of the weights that answered, which tells if others have since taken their place."""
    engine: EngineName
    dtype: Dtype | None = None
    """What vLLM was told to hold the weights in."""
    profile: Profile
    writes_tags: bool
    has_plain_history: bool = False
    """It was measured on chats whose earlier replies have no tags, so it is shown them without."""

    def model_name(self, run: RunFolder) -> str:
        """What to give `Model`, wherever the run has been moved."""
        return str(run.path / self.model) if self.is_in_run else self.model

    def save(self, path: Path) -> None:
        """Write it whole, or not at all."""
        write_json(path, self.model_dump(mode="json"))


def read_system(path: Path) -> MeasuredSystem | None:
    """None where there is no such file, as in a run of the first release."""
    return read_versioned(path, MeasuredSystem, SYSTEM_FORMAT) if path.is_file() else None
