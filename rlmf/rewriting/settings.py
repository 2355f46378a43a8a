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
    """The model that rewrites, in place of templates."""
    endpoint: Endpoint | None = None
    """Its server, if it is hosted."""
    mode: Mode = "all"
    """`all` rewrites whole answers, `easy` single sentences, and `iter` then polishes."""
    hedges_per_bin: int = Field(20, ge=1)
    """The most phrases offered for a sentence.

    They come from its bin, and from within 0.05 of its confidence.
    """
    style: str | None = None
    """A style for the model, such as "formal"."""
    hedge_map: str | None = None
    """A map from `rlmf hedges build`."""
    retries: int = Field(2, ge=0)
    """Further tries after a failed check.

    Each is told the fault.
    """
    tolerance: float = Field(0.15, gt=0, le=1)
    """How far a hedge may lie from the confidence."""
    hedge_below: float | None = Field(None, ge=0, le=1)
    """Hedge only below this confidence, by default 0.9."""
    language: str | None = None
    """The answers' language, if not the map's."""

    @property
    def plain_from(self) -> float:
        """The confidence from which a sentence gets no hedge."""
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
