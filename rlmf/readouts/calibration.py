"""What was fitted and chosen for one system, as plain numbers: its `calibration.json`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from rlmf.core.records import Answer
from rlmf.core.tags import sentences_of
from rlmf.models.profile import Sampling
from rlmf.readouts.fitted import Features, Regression, fitted_confidences, sentence_features, with_head
from rlmf.readouts.head import Head
from rlmf.readouts.p_correct import GROUNDED, is_a_refusal, weakest_claim, without_grounded
from rlmf.readouts.states import StateReader, States, read_states
from rlmf.readouts.table import BEST, ReadoutName, with_readout
from rlmf.support.errors import DamagedError
from rlmf.support.files import read_versioned, write_json

logger = logging.getLogger(__name__)

CALIBRATION_FILE = "calibration.json"
CALIBRATION_FORMAT = 2
"""Version 1 has no fit to hidden states or to `grounded`."""


class Fits(BaseModel):
    """The regressions behind `fitted` and `p_correct`. One is None where there was too little to fit it on."""

    fitted: Regression | None = None
    p_correct: Regression | None = None
    p_correct_grounded: Regression | None = None
    """In place of `p_correct`, for an answer whose claims have a `grounded`."""
    refusals_right: float = Field(0.0, ge=0, le=1)
    """The `p_correct` of a refusal, whose likely words say nothing of its being right."""

    @property
    def has_p_correct(self) -> bool:
        """With `grounded`, or without."""
        return bool(self.p_correct or self.p_correct_grounded)

    def chance(self, answer: Answer, features: Features) -> float | None:
        """The `p_correct` of an answer whose weakest claim has these features."""
        if self.has_p_correct and sentences_of(answer) and is_a_refusal(answer):
            return self.refusals_right
        if self.p_correct_grounded and GROUNDED in features:
            return self.p_correct_grounded.predict(features)
        return self.p_correct.predict(features) if self.p_correct and without_grounded(features) else None


class FitsWithStates(Fits):
    """The same fits, with the head's value as one more feature. They hold only for the weights that it read."""

    identity: str
    """Of the weights whose states the head reads."""
    layer: int = Field(ge=1)
    gain: float = 0.0
    """How much the states add to the cMFG* of `fitted`, on questions that it was not fitted on."""
    head: Head

    def features(self, answer: Answer, states: States | None) -> list[Features] | None:
        """None unless these are the states that the head reads."""
        are_its_own = states is not None and (states.identity, states.layer) == (self.identity, self.layer)
        if not (states and are_its_own) or (state_sh := states.of(answer)) is None:
            return None
        if state_sh.shape[1] != len(self.head.weights):
            raise DamagedError(f"The head in {CALIBRATION_FILE} is not of this model's width. Evaluate it again.")
        return with_head(sentence_features(answer), self.head.predict(state_sh).tolist())


class Calibration(Fits):
    """Its own fits need no hidden states, and score any answer that has none, as when it overruns the window."""

    format: int = CALIBRATION_FORMAT
    readout: ReadoutName
    """The one chosen, which is never `best`."""
    asked: ReadoutName = BEST
    """The config's."""
    engine: str
    sampling: Sampling
    """Log-probabilities and g differ with the engine and the sampling, so the fits hold for these alone."""
    judge: str | None = None
    """The one whose `grounded` was fitted on. No fit sees another's."""
    fitted_on: Literal["validation", "halves"] = "validation"
    """With `halves` there was no validation split, and this fit is on all the reported questions."""
    questions: int = 0
    scores: dict[str, float] = {}
    """Each read-out's cMFG* on those questions, from values that were not fitted on them."""
    notes: list[str] = []
    """Why anything is simpler than was asked, in whole sentences."""
    with_states: FitsWithStates | None = None
    """None unless hidden states raised the held-out cMFG* of `fitted` by more than one standard error."""

    def lacks_its_judge(self, answer: Answer) -> bool:
        """For an answer with passages: `p_correct` was fitted with a `grounded` that this one does not have."""
        return bool(self.p_correct_grounded) and (answer.judge is None or self.judge not in (None, answer.judge))

    def read(self, model: StateReader, answers: Sequence[Answer]) -> list[Answer]:
        """`apply`, with the hidden states if they are of use and this model has them.

        Each answer holds its question as the model was asked it.
        """
        own, states = self.with_states, None
        is_of_use = self.readout == "fitted" or self.has_p_correct
        if own and is_of_use and model.gives_states and model.identity == own.identity:
            states = read_states(model, [answers], own.layer)
        read = [self.apply(answer, states) for answer in answers]
        if own and is_of_use and (count := sum(any(a.word_logprobs or []) and not a.used_states for a in read)):
            logger.warning("%d of %d answers have no hidden states, so the fit without them is used.", count, len(read))
        return read

    def apply(self, answer: Answer, states: States | None = None) -> Answer:
        """The answer with its fitted read-out, its `p_correct`, and the chosen read-out in its sentences."""
        richer = self.with_states and self.with_states.features(answer, states)
        fits, rows = (self.with_states, richer) if self.with_states and richer else (self, sentence_features(answer))
        readouts = {name: values for name, values in (answer.readouts or {}).items() if name != "fitted"}
        confidences = fitted_confidences(fits.fitted, rows)
        if any(each is not None for each in confidences):
            readouts["fitted"] = confidences
        # A fit of version 1 took the least likely sentence for the weakest, and its threshold holds for that.
        weakest = weakest_claim(answer, rows, confidences if self.format > 1 else ())
        if answer.judge and self.judge not in (None, answer.judge):
            weakest = without_grounded(weakest)
        found = {
            "readouts": readouts or None,
            "p_correct": fits.chance(answer, weakest),
            "used_states": bool(richer) if self.with_states else None,
        }
        return with_readout(answer.model_copy(update=found), self.readout)

    def for_a_copy(self, identity: str) -> Self:
        """For the same weights, merged or rounded, under their new identity."""
        tied = self.with_states and self.with_states.model_copy(update={"identity": identity})
        return self.model_copy(update={"with_states": tied})

    def mismatch(self, engine: str, sampling: Sampling) -> str | None:
        """Why the fits do not hold for a model that is asked in this way. A limit on length changes no probability."""
        was = {"engine": self.engine} | self.sampling.model_dump(exclude={"max_tokens"})
        now = {"engine": engine} | sampling.model_dump(exclude={"max_tokens"})
        changes = [f"{key} {value}, not {now[key]}" for key, value in was.items() if value != now[key]]
        return f"The confidence was fitted with {' and '.join(changes)}." if changes else None

    def save(self, path: Path) -> None:
        """As JSON that begins with its format. An export holds the same file."""
        write_json(path, {"format": self.format} | self.model_dump(mode="json"))


def read_calibration(path: Path) -> Calibration:
    """What `Calibration.save` wrote, in this format or an earlier one."""
    return read_versioned(path, Calibration, CALIBRATION_FORMAT)
