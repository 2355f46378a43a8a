"""The teacher: g estimated from one generation's token probabilities, with no judge and no further samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from rlmf.core.records import Answer
from rlmf.readouts.fitted import Features, Regression, fit_to_g, fitted_confidences, sentence_features
from rlmf.support.errors import UserError
from rlmf.support.files import read_versioned, write_json

TEACHER_FILE = "teacher.json"
TEACHER_FORMAT = 1


class Teacher(BaseModel):
    """It reads an answer's `word_logprobs`, which are at the sampling temperature, and never the number it states."""

    model_config = ConfigDict(frozen=True)

    format: int = TEACHER_FORMAT
    regression: Regression

    @classmethod
    def fit(cls, answers: Sequence[Answer]) -> Self:
        """To the sentences that have both log-probabilities and a g."""
        regression = fit_to_g(answers, list(map(_token_features, answers)))
        if regression is None:
            raise UserError(
                f"None of the {len(answers)} answers has a sentence with log-probabilities and a g, so no teacher can "
                "be fitted. Use a local model, and judge more of its answers."
            )
        return cls(regression=regression)

    def predict(self, answer: Answer) -> list[float | None]:
        """An estimate of each sentence's g, or None where its log-probabilities are unknown."""
        return fitted_confidences(self.regression, _token_features(answer))

    def save(self, folder: Path) -> None:
        """Into a model's folder."""
        write_json(folder / TEACHER_FILE, self.model_dump(mode="json"))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """From a model's folder."""
        path = Path(folder, TEACHER_FILE)
        if not path.is_file():
            raise UserError(
                f"{folder or 'The model'} has no {TEACHER_FILE}, which pre-SFT fits and saves beside its model. "
                "Run pre-SFT with this release, or leave out train.prior_samples."
            )
        return read_versioned(path, cls, TEACHER_FORMAT)


def _token_features(answer: Answer) -> list[Features]:
    """A target that leaned on the stated number would reward the model for agreeing with itself."""
    return sentence_features(answer.model_copy(update={"readouts": None}))
