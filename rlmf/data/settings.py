"""The `data` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from rlmf.support.settings import Settings

BUNDLED = ("facts", "topics")


class DataSettings(Settings):
    """A bare source, or a list of them, is short for `{source: …}`. docs/data.md says what each key settles."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str | list[str] = Field("facts", min_length=1)
    validation: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.2, gt=0, lt=1)
    seed: int | None = Field(None, ge=0)
    """Of the splits alone, so that runs with different seeds can share them. By default, the run's."""

    question_column: str | None = None
    answer_column: str | None = None
    context_column: str | Annotated[list[str], Field(min_length=1)] | None = None
    choices_column: str | None = None
    category_column: str | None = None
    split_column: str | None = None
    messages_column: str | None = None
    system_column: str | None = None
    answerable_column: str | None = None
    grading_column: str | None = None
    id_column: str | None = None
    response_column: str | None = None
    label_column: str | None = None
    right_labels: list[str | bool] | None = None
    wrong_labels: list[str | bool] | None = None
    """For labels on a scale, or in words of your own. Where only one list is given, any other label is the opposite."""
    answer_separator: str | None = Field(None, min_length=1)
    first_choice: Literal[0, 1] | None = None
    turns: Literal["every", "last"] | None = None
    """Which user turns of a chat are questions. By default every one, unless the run was made with the last alone."""

    format: Literal["csv", "json", "text"] | None = None
    encoding: str | None = None
    table: str | None = None
    """The sheet of a workbook, the key of a JSON object, or the config of a Hub dataset."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_source(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _leaves_some_for_training(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("the validation and test shares leave nothing to train on. Make their sum less than 1.")
        return self

    @property
    def sources(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else list(dict.fromkeys(self.source))
