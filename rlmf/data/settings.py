"""The `data` section of a config."""

from typing import Any, Self

from pydantic import Field, model_validator

from rlmf.core.settings import Settings

BUNDLED = "facts"


class DataSettings(Settings):
    """A bare name or path is short for `{source: …}`."""

    source: str = BUNDLED
    question_column: str | None = None
    answer_column: str | None = None
    validation: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.2, gt=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_source(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _leaves_some_for_training(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("the validation and test shares leave nothing to train on. Make their sum less than 1.")
        return self
