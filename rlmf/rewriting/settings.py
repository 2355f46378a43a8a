"""The `rewrite` section of a config."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from rlmf.hedges.map import language_code
from rlmf.hedges.templates import HEDGE_BELOW
from rlmf.support.settings import Settings
from rlmf.transport.endpoint import Endpoint

Mode = Literal["all", "iter", "easy"]


class RewriteSettings(Settings):
    """With no model, templates do the rewriting."""

    model: str | None = Field(None, min_length=1)
    endpoint: Endpoint | None = None
    """Where a hosted model is. Without it, `model` is a Hub id or a folder."""
    mode: Mode = "all"
    hedges_per_bin: int = Field(20, ge=1)
    style: str | None = None
    hedge_map: str | None = None
    retries: int = Field(2, ge=0)
    tolerance: float = Field(0.15, gt=0, le=1)
    """How far the value of the model's hedge may be from the confidence."""
    hedge_below: float | None = Field(None, ge=0, le=1)
    """A sentence at least this sure is stated plainly. Without it, 0.9."""
    language: str | None = None
    """The answers' language. Without it, the map's."""

    @property
    def plain_from(self) -> float:
        return HEDGE_BELOW if self.hedge_below is None else self.hedge_below

    @field_validator("language")
    @classmethod
    def _is_a_code(cls, language: str | None) -> str | None:
        return None if language is None else language_code(language)

    @model_validator(mode="after")
    def _has_a_model_to_steer(self) -> Self:
        if self.endpoint and not self.endpoint.urls:
            raise ValueError("the endpoint has no URL. Give one with --base-url, or as endpoint.urls.")
        for key in ("endpoint", "mode", "hedges_per_bin", "style"):
            if self.model is None and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} is for a language model, and none is named. Add --model, or rewrite.model.")
        return self
