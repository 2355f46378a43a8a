"""The `evaluate` section of a config."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rlmf.evaluation.baselines import Baseline
from rlmf.support.own import OWN_NAME
from rlmf.support.settings import Settings
from rlmf.transport.endpoint import Endpoint


class EvaluateSettings(Settings):
    """Which systems answer which questions, and how often."""

    split: Literal["test", "validation"] = "test"
    """The split to report. Tune on `validation`, not `test`."""
    max_questions: int = Field(1000, ge=1)
    """The most questions per dataset."""
    samples: int = Field(20, ge=1)
    """Further answers per question, to measure g (K)."""
    validation_questions: int = Field(300, ge=1)
    """The most questions for the fits and choosing what ships.

    That is for each system, over all datasets. `max_questions` limits each dataset, and with `error_rate` is the only
    limit.
    """
    validation_samples: int | None = Field(None, ge=1)
    """K for those, if not `samples`."""
    data: list[str] | None = Field(None, min_length=1)
    """Sources to evaluate on, in place of the run's.

    A file is taken whole, and any other by its `split`.
    """
    whole_files: bool = True
    """Exempt those files from `max_questions`."""
    system: str | None = Field(None, pattern=r"^\w[^/\\]*$")
    """The name of a model that the run does not train."""
    baselines: tuple[Baseline, ...] = ()
    """Further systems to compare."""
    checkpoints: bool = False
    """Take the checkpoint that is best on validation."""
    error_rate: float | None = Field(None, gt=0, lt=1)
    """The error rate that the hand-over threshold should keep to.

    The threshold then rests on up to `max_questions` of validation.
    """
    rater: Literal["judge"] | Endpoint | None = None
    """The model that reads hedges, or `judge` for a chat judge.

    Without one, the hedge map reads them.
    """
    hedge_map: str | None = None
    """The map that reads hedges without a rater."""
    self_judgment: bool | None = None
    """Also measure each trained model's self-judgment.

    The report then holds F_pred against F_gold.
    """
    readouts: list[Annotated[str, Field(pattern=OWN_NAME)]] | None = None
    """Your own read-outs to score, as `module:function`."""

    @field_validator("data", "baselines", "readouts", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value
