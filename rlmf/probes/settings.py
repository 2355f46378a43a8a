"""What `--set` can change in a probe."""

from typing import Generic, Literal, TypeVar

from pydantic import Field

from rlmf.data.settings import DataSettings
from rlmf.judge.settings import JudgeSettings
from rlmf.models.asking import Asking, TwoPrompts
from rlmf.models.engine import EngineSettings
from rlmf.models.subject import ONE_COPY
from rlmf.support.settings import Settings
from rlmf.transport.endpoint import Endpoint

Form = Literal["lettered", "none_of_the_above", "true_false"]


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


class SampledSettings(ProbeSettings, Asking):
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
    """Those that choose the head's penalty, and the epoch."""
    train: Literal["head", "lora", "all"] = "head"
    """`lora` and `all` train a copy of the model with the head."""
    epochs: int = Field(2, ge=1)
    batch_size: int = Field(16, ge=1)
    learning_rate: float | None = Field(None, gt=0)
    """None is 1e-4 for `lora`, and 1e-5 for `all`."""
    lora_rank: int = Field(16, ge=1)
    context_questions: int = Field(200, ge=0)
    """How many of each dataset's questions are also tried with passages and hints."""


Probe = TypeVar("Probe", bound=ProbeSettings)


class ProbeConfig(Settings, Generic[Probe]):
    model: str = Field(min_length=1)
    out: str = Field(min_length=1)
    seed: int = Field(0, ge=0, lt=2**31)
    data: DataSettings = DataSettings()
    judge: JudgeSettings = JudgeSettings()
    endpoint: Endpoint = Endpoint()
    """With a URL, the model is hosted there."""
    engine: EngineSettings = ONE_COPY
    probe: Probe
