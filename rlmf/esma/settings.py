"""The `esma` section of a config. The defaults are the paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rlmf.models.lora import Lora
from rlmf.probes.settings import TwoPrompts
from rlmf.support.settings import Settings

End = Literal["top", "bottom"]


class EvolveSettings(Settings):
    iterations: int = Field(300, ge=1)
    population: int = Field(32, ge=2)
    sigma: float = Field(1e-3, gt=0)
    learning_rate: float = Field(5e-4, gt=0)
    batch_size: int = Field(256, ge=1)
    """The questions that every candidate of an iteration is asked."""
    lora: Lora | None = None
    """None evolves all weights."""
    top_layers: int | None = Field(None, ge=1)
    """Evolve only so many layers, from the last down."""
    antithetic: bool = False
    """Try each noise with both signs."""
    shared_answers: bool = False
    """The unperturbed model answers once for all, and the candidates only say Yes or No."""
    reward: Literal["said", "expected"] = "said"
    """`expected` takes the probability of Yes in place of the likelier word."""
    balance: bool = False
    """Right and wrong answers weigh the same in all, so that always saying No earns nothing."""
    save_steps: int = Field(10, ge=1)
    prompts: TwoPrompts = TwoPrompts()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.antithetic and self.population % 2:
            raise ValueError(f"antithetic candidates come in pairs, and population is {self.population}. Make it even.")
        if self.balance and not self.shared_answers:
            raise ValueError("balance needs shared_answers: true, or a candidate would gain nothing by being right.")
        return self


class PatchSettings(Settings):
    percents: tuple[Annotated[float, Field(ge=0, le=100)], ...] = Field((1, 5, 10, 25, 50), min_length=1)
    ends: tuple[End, ...] = Field(("top", "bottom"), min_length=1)
    questions: int = Field(1000, ge=1)
    save: bool = False
    """Keep each patched model."""


class EsmaSettings(EvolveSettings):
    split: Literal["test", "validation"] = "test"
    test_questions: int = Field(1000, ge=1)
    patch: PatchSettings | None = PatchSettings()
