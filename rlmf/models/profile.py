"""What is saved with a model so that it is used as it was measured: its prompt, sampling and read-out."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from rlmf.core.prompt import FORMAT_INSTRUCTION, build_messages
from rlmf.core.records import Message, Question
from rlmf.support.files import read_versioned, write_json
from rlmf.support.settings import Settings

PROFILE_FILE = "rlmf.json"
PROFILE_FORMAT = 1

Readout = Literal["sampled", "expected", "tokens", "fitted", "best"]


class Sampling(Settings):
    """Every setting is explicit, because g depends on them and engines have different defaults."""

    temperature: float = Field(1.0, gt=0)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = Field(0, ge=0)
    min_p: float = Field(0.0, ge=0, le=1)
    max_tokens: int = Field(256, ge=1)

    @property
    def is_greedy(self) -> bool:
        return self.top_k == 1


class Profile(Settings):
    format: int = PROFILE_FORMAT
    instruction: str = FORMAT_INSTRUCTION
    sampling: Sampling = Sampling()
    readout: Readout = "sampled"
    base: str | None = None
    """For an adapter: its base model's folder."""
    step: int | None = None
    """The step of RL that the weights are from."""

    def messages(self, question: Question) -> list[Message]:
        """What the model sees when it is asked this, in every stage and in serving."""
        return build_messages(question, self.instruction)

    def save(self, folder: Path) -> None:
        write_json(folder / PROFILE_FILE, self.model_dump())


def base_as_seen_from(adapter: Path, base: Path) -> str:
    """Relative within a run folder, which may be moved whole, and otherwise absolute."""
    adapter, base = adapter.resolve(), base.resolve()
    in_one_run = Path(os.path.commonpath([adapter, base]), "run.json").exists()
    return os.path.relpath(base, adapter) if in_one_run else str(base)


def saved_profile(model: str | Path) -> Profile:
    """The profile in a model's folder, or the default one."""
    path = Path(model) / PROFILE_FILE
    return read_versioned(path, Profile, PROFILE_FORMAT) if path.is_file() else Profile()
