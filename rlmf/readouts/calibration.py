"""What was fitted and chosen for one system, as plain numbers: its `calibration.json`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from rlmf.core.records import Answer
from rlmf.core.tags import sentences_of, with_confidences
from rlmf.models.profile import Readout, Sampling
from rlmf.readouts.fitted import Regression, fitted_confidences, sentence_features
from rlmf.support.files import read_versioned, write_json

CALIBRATION_FILE = "calibration.json"
CALIBRATION_FORMAT = 1


class Calibration(BaseModel):
    format: int = CALIBRATION_FORMAT
    readout: Readout
    """The one chosen, which is never `best`."""
    asked: Readout = "best"
    fitted: Regression | None = None
    p_correct: Regression | None = None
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
        if self.fitted:
            readouts["fitted"] = fitted_confidences(self.fitted, answer)
        weakest = min(filter(None, sentence_features(answer)), key=lambda row: row.get("product", 1), default=None)
        p_correct = self.p_correct.predict(weakest) if self.p_correct and weakest else None
        answer = answer.model_copy(update={"readouts": readouts, "p_correct": p_correct})
        if (values := readouts.get(self.readout)) is None:
            return answer
        sentences = [replace(each, expressed=c) for each, c in zip(sentences_of(answer), values, strict=True)]
        text = answer.text and with_confidences(answer.text, values)
        return answer.model_copy(update={"sentences": sentences, "text": text, "readout": self.readout})

    def mismatch(self, engine: str, sampling: Sampling) -> str | None:
        """Why the fits do not hold for a model that is asked in this way. A limit on length changes no probability."""
        was = {"engine": self.engine} | self.sampling.model_dump(exclude={"max_tokens"})
        now = {"engine": engine} | sampling.model_dump(exclude={"max_tokens"})
        changes = [f"{key} {value}, not {now[key]}" for key, value in was.items() if value != now[key]]
        return f"The confidence was fitted with {' and '.join(changes)}." if changes else None

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))


def read_calibration(path: Path) -> Calibration:
    return read_versioned(path, Calibration, CALIBRATION_FORMAT)
