"""The `data` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from rlmf.support.settings import Settings

BUNDLED = ("facts", "topics")

Column = Annotated[str | None, Field(description="Names a column that was guessed wrongly. `''` ignores it.")]


class DataSettings(Settings):
    """A bare source, or a list of them, is short for `{source: …}`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: str | list[str] = Field("facts", min_length=1)
    """Files, Hub ids or benchmarks."""
    validation: float = Field(0.1, ge=0, lt=1)
    """The share held out for validation."""
    test: float = Field(0.2, gt=0, lt=1)
    """The share held out for testing."""
    seed: int | None = Field(None, ge=0)
    """For the splits alone.

    Runs with different seeds can then share them. By default it is the run's.
    """

    question_column: Column = None
    answer_column: Column = None
    context_column: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The passages' column, or a list of them."""
    choices_column: Column = None
    category_column: Column = None
    split_column: Column = None
    messages_column: Column = None
    system_column: Column = None
    answerable_column: Column = None
    grading_column: Column = None
    id_column: Column = None
    response_column: Column = None
    label_column: Column = None
    right_labels: list[str | bool] | None = None
    """The labels that mean right, such as `[4, 5]`.

    For labels on a scale, or in words of your own. Where only one list is given, any other label is the opposite.
    """
    wrong_labels: list[str | bool] | None = None
    """The labels that mean wrong."""
    answer_separator: str | None = Field(None, min_length=1)
    """What separates answers or choices within a cell."""
    first_choice: Literal[0, 1] | None = None
    """Whether numbered answers count from `0` or `1`."""
    turns: Literal["every", "last"] | None = None
    """Whether `every` user turn of a chat is a question, or the `last`.

    By default every one is, except in `rlmf score` and in a run that was made with the last alone.
    """

    format: Literal["csv", "json", "text"] | None = None
    """The file's format, if it is misread."""
    encoding: str | None = None
    """A code page, such as `cp1251`."""
    table: str | None = None
    """The workbook's sheet, JSON key or Hub config."""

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
        """`source` as a list, each once."""
        return [self.source] if isinstance(self.source, str) else list(dict.fromkeys(self.source))
