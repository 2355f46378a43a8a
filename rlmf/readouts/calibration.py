"""What was fitted and chosen for one system, as plain numbers: its `calibration.json`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from rlmf.core.records import Answer
from rlmf.core.tags import plain_text
from rlmf.models.profile import Sampling
from rlmf.readouts.fitted import Regression, fitted_confidences, has_tokens, sentence_features, weakest
from rlmf.readouts.table import BEST, ReadoutName, with_readout
from rlmf.support.files import read_versioned, write_json
from rlmf.text.refusals import declines

CALIBRATION_FILE = "calibration.json"
CALIBRATION_FORMAT = 1


class Calibration(BaseModel):
    format: int = CALIBRATION_FORMAT
    readout: ReadoutName
    """The one chosen, which is never `best`."""
    asked: ReadoutName = BEST
    fitted: Regression | None = None
    p_correct: Regression | None = None
    refusals_right: float = Field(0.0, ge=0, le=1)
    """The `p_correct` of a refusal, whose likely words say nothing of its being right."""
    engine: str
    sampling: Sampling
    """Log-probabilities and g differ with the engine and the sampling, so the fits hold for these alone."""
    fitted_on: Literal["validation", "halves"] = "validation"
    questions: int = 0
    scores: dict[str, float] = {}
    """Each read-out's cMFG* on those questions, from values that were not fitted on them."""
    notes: list[str] = []
    """Why anything is simpler than was asked, in whole sentences."""

    def apply(self, answer: Answer) -> Answer:
        """The answer with its fitted read-out, its `p_correct`, and the chosen read-out in its sentences."""
        readouts = {name: values for name, values in (answer.readouts or {}).items() if name != "fitted"}
        rows = sentence_features(answer)
        if self.fitted and any(map(has_tokens, rows)):
            readouts["fitted"] = fitted_confidences(self.fitted, rows)
        p_correct = None
        if self.p_correct and (features := weakest(rows)):
            p_correct = self.refusals_right if is_a_refusal(answer) else self.p_correct.predict(features)
        answer = answer.model_copy(update={"readouts": readouts or None, "p_correct": p_correct})
        return with_readout(answer, self.readout)

    def mismatch(self, engine: str, sampling: Sampling) -> str | None:
        """Why the fits do not hold for a model that is asked in this way. A limit on length changes no probability."""
        was = {"engine": self.engine} | self.sampling.model_dump(exclude={"max_tokens"})
        now = {"engine": engine} | sampling.model_dump(exclude={"max_tokens"})
        changes = [f"{key} {value}, not {now[key]}" for key, value in was.items() if value != now[key]]
        return f"The confidence was fitted with {' and '.join(changes)}." if changes else None

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))


def is_a_refusal(answer: Answer) -> bool:
    return declines(plain_text(answer.text or "")) if answer.refused is None else answer.refused


def read_calibration(path: Path) -> Calibration:
    return read_versioned(path, Calibration, CALIBRATION_FORMAT)
