"""The `judge` section of a config."""

from string import Formatter
from typing import Literal

from pydantic import Field, field_validator

from rlmf.support.own import is_own
from rlmf.transport.endpoint import Endpoint


class JudgeSettings(Endpoint):
    """A judge's server, and what is asked of it. With no URL, an NLI model is started on loopback."""

    prompt: str | None = None
    """A chat judge's request, with `{sample}`, `{sentence}` and optionally `{question}`."""
    grading: Literal["judge", "match"] = "judge"
    """`match` grades by the accepted answers alone, and never asks the `judge`.

    It needs one of them to be asserted. `judge` asks unless that is all the text says.
    """
    hides_question: bool | None = None
    """Measure g without showing the question, as the paper does.

    A bare "Paris." then means little to an NLI model. Grading and `grounded` still see the question.
    """
    rule: str | None = None
    """Your own rule for g, as `module:function`.

    It is imported only where a g is made.
    """
    cache_megabytes: float = Field(500, ge=0)
    """The size of the verdict cache. 0 turns it off."""

    @field_validator("rule")
    @classmethod
    def _names_a_function(cls, rule: str | None) -> str | None:
        if rule is not None and not is_own(rule):
            raise ValueError("it must be written module:function.")
        return rule

    @field_validator("prompt")
    @classmethod
    def _has_the_fields(cls, prompt: str | None) -> str | None:
        fields = {name for _, name, _, _ in Formatter().parse(prompt or "") if name is not None}
        if prompt is not None and fields - {"question"} != {"sample", "sentence"}:
            raise ValueError("it must hold {sample} and {sentence}, and may hold {question}. Double any other brace.")
        return prompt
