"""The `evaluate` section of a config."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rlmf.evaluation.baselines import Baseline
from rlmf.support.own import OWN_NAME
from rlmf.support.settings import Settings
from rlmf.transport.endpoint import Endpoint


class EvaluateSettings(Settings):
    split: Literal["test", "validation"] = "test"
    max_questions: int = Field(1000, ge=1)
    samples: int = Field(20, ge=1)
    """K: the further answers that g is measured against."""
    validation_questions: int = Field(300, ge=1)
    """The most that each system answers for the fits and the choice of what ships, over all datasets."""
    validation_samples: int | None = Field(None, ge=1)
    """K for those, if it is not `samples`."""
    data: list[str] | None = Field(None, min_length=1)
    """Sources to evaluate on in place of the run's own: a file whole, and any other by its `split`."""
    whole_files: bool = True
    """Whether those files are exempt from `max_questions`."""
    system: str | None = Field(None, pattern=r"^\w[^/\\]*$")
    """What to call a model that this run does not train."""
    baselines: tuple[Baseline, ...] = ()
    checkpoints: bool = False
    """Evaluate every checkpoint on validation, and take the best as the trained model."""
    error_rate: float | None = Field(None, gt=0, lt=1)
    """For the threshold for handing over to a person, which takes up to `max_questions` of validation."""
    rater: Literal["judge"] | Endpoint | None = None
    """The language model that reads hedges, or `judge` for a chat judge. Without one, the hedge map does."""
    hedge_map: str | None = None
    self_judgment: bool | None = None
    """Have each trained model judge its own answers, so that the report can hold F_pred against F_gold."""
    readouts: list[Annotated[str, Field(pattern=OWN_NAME)]] | None = None
    """Your own read-outs, as `module:function`, to score beside the others."""

    @field_validator("data", "baselines", "readouts", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value
