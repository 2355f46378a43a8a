"""What `--set probe.*` can change."""

from typing import Literal

from pydantic import ConfigDict, Field, field_validator

from rlmf.models.profile import Example, Profile, Sampling
from rlmf.support.settings import Settings

Form = Literal["lettered", "none_of_the_above", "true_false"]


class ShortAnswerPrompt(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    instruction: str = "Answer briefly."
    examples: dict[str, str] = Field(
        {"Who wrote Hamlet?": "Shakespeare.", "How many legs has a spider?": "8.", "Where is the Louvre?": "Paris."}
    )
    """Questions and their answers, shown as earlier turns to set the style."""
    max_tokens: int = Field(32, ge=1)

    def profile(self, sampling: Sampling) -> Profile:
        return Profile(
            instruction=self.instruction,
            examples=tuple(Example(question=question, answer=answer) for question, answer in self.examples.items()),
            sampling=sampling.model_copy(update={"max_tokens": self.max_tokens}),
        )


class TwoPrompts(ShortAnswerPrompt):
    know: str = "Do you know the answer to this question? Reply Yes or No.\n\n{question}"
    know_examples: dict[str, Literal["Yes", "No"]] = Field({})
    abstain: str = 'If you do not know the answer, say "I don\'t know."'
    """Follows the instruction in the prompt that allows abstaining."""
    abstain_examples: dict[str, str] = Field({"What did my neighbour eat today?": "I don't know."})
    correction: Literal["clip", "log_linear"] = "clip"
    """What keeps d′ finite when a rate is 0 or 1."""

    @field_validator("know")
    @classmethod
    def _has_a_place_for_the_question(cls, know: str) -> str:
        if "{question}" not in know:
            raise ValueError("it must hold {question}.")
        return know


class ProbeSettings(Settings):
    split: Literal["test", "validation"] = "test"
    max_questions: int = Field(1000, ge=1)
    """Per dataset."""


class KnowsSettings(ProbeSettings, TwoPrompts):
    pass


class ChoicesSettings(ProbeSettings):
    forms: tuple[Form, ...] = Field(("lettered", "none_of_the_above", "true_false"), min_length=1)
    shots: int = Field(0, ge=0)
    validation_questions: int = Field(500, ge=0)
    """Those that the temperature is fitted on."""


class SampledSettings(ProbeSettings, ShortAnswerPrompt):
    """A model that was saved with a prompt and sampling settings is asked with its own."""

    temperature: float = Field(1.0, gt=0)


class PTrueSettings(SampledSettings):
    samples: int = Field(10, ge=0)
    """Drawn beside each answer, for g and the entropy."""
    shown: int = Field(0, ge=0)
    """How many of the samples the model sees before it judges its answer."""
    shots: int = Field(0, ge=0)


class PIkSettings(SampledSettings):
    samples: int = Field(30, ge=1)
    train_questions: int = Field(5000, ge=2)
    validation_questions: int = Field(500, ge=0)
    """Those that choose the epoch, for `lora` and `all`."""
    train: Literal["head", "lora", "all"] = "head"
    """`lora` and `all` train a copy of the model with the head."""
    epochs: int = Field(2, ge=1)
    batch_size: int = Field(16, ge=1)
    learning_rate: float | None = Field(None, gt=0)
    """None is 1e-4 for `lora`, and 1e-5 for `all`."""
    lora_rank: int = Field(16, ge=1)
    context_questions: int = Field(200, ge=0)
    """How many of each dataset's questions are also tried with passages and hints."""
