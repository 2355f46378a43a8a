"""The `esma` section of a config. The defaults are the paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rlmf.models.lora import Lora
from rlmf.probes.settings import TwoPrompts
from rlmf.support.settings import Settings

End = Literal["top", "bottom"]


class EvolveSettings(Settings):
    """The search: each iteration scores candidates θ + σε, and moves θ towards the better ones."""

    iterations: int = Field(300, ge=1)
    """How many updates are made."""
    population: int = Field(32, ge=2)
    """Candidates per iteration."""
    sigma: float = Field(1e-3, gt=0)
    """The scale of the noise."""
    learning_rate: float = Field(5e-4, gt=0)
    """The size of an update."""
    batch_size: int = Field(256, ge=1)
    """Questions per iteration.

    Every candidate is asked the same.
    """
    lora: Lora | None = None
    """Evolve an adapter, not all weights."""
    top_layers: int | None = Field(None, ge=1)
    """Evolve only this many last layers.

    On a CPU the others then run once an iteration for the Yes or No.
    """
    antithetic: bool = False
    """Try each noise with both signs."""
    shared_answers: bool = False
    """Answer once for all candidates, which leaves accuracy unprotected.

    The unperturbed model answers, and the candidates only say Yes or No.
    """
    reward: Literal["said", "expected"] = "said"
    """Reward the word `said`, or with `expected` its probability."""
    balance: bool = False
    """Weigh right and wrong answers equally.

    Without it, a weak model gains most by always saying No.
    """
    save_steps: int = Field(10, ge=1)
    """Iterations between checkpoints."""
    prompts: TwoPrompts = TwoPrompts()
    """The prompts of the two-prompt test."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.antithetic and self.population % 2:
            raise ValueError(f"antithetic candidates come in pairs, and population is {self.population}. Make it even.")
        if self.balance and not self.shared_answers:
            raise ValueError("balance needs shared_answers: true, or a candidate would gain nothing by being right.")
        return self


class PatchSettings(Settings):
    """Patching: the base model with only the largest, or the smallest, of ESMA's changes to its weights."""

    percents: tuple[Annotated[float, Field(ge=0, le=100)], ...] = Field((1, 5, 10, 25, 50), min_length=1)
    """The shares of the changes to apply."""
    ends: tuple[End, ...] = Field(("top", "bottom"), min_length=1)
    """Apply the largest (`top`) or smallest (`bottom`)."""
    questions: int = Field(1000, ge=1)
    """Questions for each patch."""
    save: bool = False
    """Keep each patched model."""


class EsmaSettings(EvolveSettings):
    """The search, and what is measured before and after it."""

    split: Literal["test", "validation"] = "test"
    """The split to test on."""
    test_questions: int = Field(1000, ge=1)
    """The most questions to test on."""
    patch: PatchSettings | None = PatchSettings()
    """Tests parts of the change. `null` skips it."""
