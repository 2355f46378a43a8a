"""The `sft` and `train` sections of a config."""

from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from rlmf.core.records import Question
from rlmf.core.settings import Settings


class Lora(Settings):
    r: int = Field(64, ge=1)
    alpha: int = Field(64, ge=1)
    dropout: float = Field(0.05, ge=0, lt=1)
    target_modules: str | list[str] = "all-linear"


class SftLora(Lora):
    r: int = Field(32, ge=1)


class Example(Settings):
    question: str
    answer: str


class Drafts(Settings):
    """How the plain answers that pre-SFT learns from are drawn."""

    max_questions: int = Field(2000, ge=1)
    samples: int = Field(20, ge=1)
    answers_each: int = Field(1, ge=1)
    """How many of a question's 1 + `samples` draws become targets."""
    instruction: str = "Answer in at most three sentences."
    examples: tuple[Example, ...] = ()
    """Turns shown before each question, to set the style of the answers."""
    temperature: float | None = Field(None, gt=0)
    max_tokens: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _enough_draws(self) -> Self:
        if self.answers_each > 1 + self.samples:
            raise ValueError(f"answers_each is {self.answers_each}, but only {1 + self.samples} answers are drawn.")
        return self

    def primed(self, question: Question) -> Question:
        turns = [
            {"role": role, "content": content}
            for example in self.examples
            for role, content in (("user", example.question), ("assistant", example.answer))
        ]
        return question.model_copy(update={"messages": [*turns, *(question.messages or [])]})


class SftSettings(Settings):
    drafts: Drafts = Drafts()
    lora: SftLora = SftLora()
    epochs: float = Field(5, gt=0)
    batch_size: int = Field(8, ge=1)
    """In questions, each with its `answers_each` targets."""
    learning_rate: float = Field(3e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    decimals: int = Field(2, ge=1, le=3)
    confidence_weight: float = Field(1.0, ge=0)
    """The weight of a confidence's tokens in the cross-entropy, against 1 for the others."""
    confidence_loss: float = Field(0.0, ge=0)
    confidence_balance: bool = False
    """Weigh each sentence in `confidence_loss` by how rare its g is."""


class TrainSettings(Settings):
    """Any other key is a field of RLMFConfig, and so of TRL's GRPOConfig."""

    model_config = ConfigDict(extra="allow")

    max_questions: int = Field(2000, ge=1)
    lora: Lora = Lora()

    @property
    def trainer_arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})
