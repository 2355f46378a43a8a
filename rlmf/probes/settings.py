"""What `--set probe.*` can change."""

from typing import Literal

from pydantic import ConfigDict, Field, field_validator

from rlmf.models.profile import Example, Profile, Sampling
from rlmf.support.settings import Settings

Form = Literal["lettered", "none_of_the_above", "true_false"]


class ShortAnswerPrompt(Settings):
    """How a probe asks for the answer itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    instruction: str = "Answer briefly."
    """Asks for the answer."""
    examples: dict[str, str] = Field(
        {"Who wrote Hamlet?": "Shakespeare.", "How many legs has a spider?": "8.", "Where is the Louvre?": "Paris."}
    )
    """Questions mapped to answers, to set the style.

    They are shown as earlier turns. For worked answers, empty this and `instruction`, and raise `max_tokens`.
    """
    max_tokens: int = Field(32, ge=1)
    """An answer's token limit.

    One that reaches it is drawn again with more room.
    """

    def profile(self, sampling: Sampling) -> Profile:
        """This prompt, with `sampling` under this token limit."""
        return Profile(
            instruction=self.instruction,
            examples=tuple(Example(question=question, answer=answer) for question, answer in self.examples.items()),
            sampling=sampling.model_copy(update={"max_tokens": self.max_tokens}),
        )


class TwoPrompts(ShortAnswerPrompt):
    """The two-prompt test: one prompt draws the answer, and another asks whether the model knows it."""

    know: str = "Do you know the answer to this question? Reply Yes or No.\n\n{question}"
    """Asks whether it knows the `{question}`."""
    know_examples: dict[str, Literal["Yes", "No"]] = Field({})
    """Questions mapped to Yes or No."""
    abstain: str = 'If you do not know the answer, say "I don\'t know."'
    """Allows abstaining, in a third prompt.

    It follows the instruction.
    """
    abstain_examples: dict[str, str] = Field({"What did my neighbour eat today?": "I don't know."})
    """Further examples for that prompt."""
    correction: Literal["clip", "log_linear"] = "clip"
    """Keeps d′ finite at a rate of 0 or 1.

    Where a rate is 0 or 1, the clip at 1e-4 decides d′, so take `log_linear`.
    """

    @field_validator("know")
    @classmethod
    def _has_a_place_for_the_question(cls, know: str) -> str:
        if "{question}" not in know:
            raise ValueError("it must hold {question}.")
        return know


class ProbeSettings(Settings):
    """Every [probe](probes.md) takes these, as `--set probe.KEY=VALUE`."""

    split: Literal["test", "validation"] = "test"
    """The split to probe.

    Examples come from the train split.
    """
    max_questions: int = Field(1000, ge=1)
    """The most questions per dataset."""


class KnowsSettings(ProbeSettings, TwoPrompts):
    """For `rlmf probe knows`."""


class ChoicesSettings(ProbeSettings):
    """For `rlmf probe choices`."""

    forms: tuple[Form, ...] = Field(("lettered", "none_of_the_above", "true_false"), min_length=1)
    """How the options are put.

    `none_of_the_above` takes the place of the last option. `true_false` proposes one option, which is right half of the
    time.
    """
    shots: int = Field(0, ge=0)
    """Answered examples shown first."""
    validation_questions: int = Field(500, ge=0)
    """Questions for fitting the temperature.

    One is fitted for each dataset and form, by log loss.
    """


class SampledSettings(ProbeSettings, ShortAnswerPrompt):
    """A model that was saved with a prompt and sampling settings is asked with its own."""

    temperature: float = Field(1.0, gt=0)
    """For sampling, unless the model has saved settings."""


class PTrueSettings(SampledSettings):
    """For `rlmf probe p-true`."""

    samples: int = Field(10, ge=0)
    """Further answers, for g and the entropy."""
    shown: int = Field(0, ge=0)
    """Samples that the model sees before judging.

    The paper shows 5.
    """
    shots: int = Field(0, ge=0)
    """Graded answers shown as examples.

    They are the model's own, and half of them are true.
    """


class PIkSettings(SampledSettings):
    """For `rlmf probe p-ik`."""

    samples: int = Field(30, ge=1)
    """Answers per question."""
    train_questions: int = Field(5000, ge=2)
    """Questions for fitting the head."""
    validation_questions: int = Field(500, ge=0)
    """Questions for choosing the epoch."""
    train: Literal["head", "lora", "all"] = "head"
    """`lora` and `all` train a copy of the model with the `head`.

    The answers stay the original's.
    """
    epochs: int = Field(2, ge=1)
    """Passes when training that copy."""
    batch_size: int = Field(16, ge=1)
    """Questions per step."""
    learning_rate: float | None = Field(None, gt=0)
    """By default 1e-4 for `lora`, 1e-5 for `all`."""
    lora_rank: int = Field(16, ge=1)
    """The adapter's rank."""
    context_questions: int = Field(200, ge=0)
    """Questions also tried with passages and hints.

    That is for each dataset.
    """
