"""The `evaluate` section of a config."""

from typing import Literal

from pydantic import Field

from rlmf.core.settings import Settings


class EvaluateSettings(Settings):
    split: Literal["test", "validation"] = "test"
    max_questions: int = Field(1000, ge=1)
    samples: int = Field(20, ge=1)
    """K: the further answers that g is measured against."""
