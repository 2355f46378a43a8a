"""The `judge` section of a config."""

from string import Formatter
from typing import Literal

from pydantic import Field, field_validator

from rlmf.transport.endpoint import Endpoint


class JudgeSettings(Endpoint):
    prompt: str | None = None
    """A chat judge's request, with the fields {question}, {sample} and {sentence}."""
    grading: Literal["judge", "match"] = "judge"
    """`match` needs an accepted answer to be asserted. `judge` asks the judge unless that is all the text says."""
    cache_megabytes: float = Field(500, ge=0)

    @field_validator("prompt")
    @classmethod
    def _has_the_fields(cls, prompt: str | None) -> str | None:
        fields = {name for _, name, _, _ in Formatter().parse(prompt or "") if name is not None}
        if prompt is not None and fields - {"question"} != {"sample", "sentence"}:
            raise ValueError("it must hold {sample} and {sentence}, and may hold {question}. Double any other brace.")
        return prompt
