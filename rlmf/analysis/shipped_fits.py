"""Which of a shipped system's fits hold for the model as it now runs, and new completions read by those."""

import logging
from collections.abc import Sequence
from functools import partial

from rlmf.analysis.shipped import ShippedSystem, ThresholdOn
from rlmf.core.records import Answer, Question
from rlmf.evaluation.scoring import has_passages, with_grounded
from rlmf.judge.on_demand import JudgeOnDemand
from rlmf.models.engine import Completion
from rlmf.models.profile import Sampling
from rlmf.readouts.calibration import Calibration
from rlmf.readouts.fitted import has_tokens
from rlmf.readouts.own import with_own_readouts
from rlmf.readouts.states import StateReader
from rlmf.readouts.table import STATED, read_out, with_readout
from rlmf.support.errors import UserError
from rlmf.support.own import is_own

logger = logging.getLogger(__name__)


class ShippedFits:
    """A system's read-out, `p_correct` and threshold, applied to its new answers."""

    def __init__(self, shipped: ShippedSystem, readout: str, model: StateReader, judge: JudgeOnDemand) -> None:
        self.readout, self.threshold = readout, shipped.summary.threshold
        self.threshold_on: ThresholdOn = shipped.summary.threshold_on
        self._shipped, self._model, self._judge = shipped, model, judge
        self._calibration, self._warnings = shipped.calibration, set[str]()

    def drop_what_does_not_hold(self, changed: str | None, engine: str, sampling: Sampling, *, insists: bool) -> None:
        """A fit or a threshold holds only for the model, engine, sampling and read-out that it was made with.

        `changed` says how the model differs from the one that was measured. With `insists`, the user asked for the
        fitted read-out by name, so losing it is an error and not a warning.
        """
        lost: list[str] = []
        why = changed or (self._calibration and self._calibration.mismatch(engine, sampling))
        remedy = "To fit it again, measure the model as you now run it, with `rlmf run audit`."
        if why and self._calibration:
            if insists:
                raise UserError(f"{why} So the fitted read-out does not hold. {remedy}")
            if self.readout == "fitted":
                lost.append("the fitted read-out gives way to tokens")
                self.readout = "tokens"
            if self._calibration.has_p_correct:
                lost.append("there is no p_correct")
            self._calibration = None
        if self.threshold_on == "p_correct":
            holds = bool(self._calibration and self._calibration.has_p_correct)
        else:
            is_as_measured = self.readout == self._shipped.measured_readout
            # A stated number is the same under any engine.
            holds = is_as_measured and not changed and (not why or self.readout in STATED)
        if not holds:
            if self.threshold is not None:
                lost.append("the report's threshold is not used")
            self.threshold, self.threshold_on = None, "confidence"
        if lost and why:
            logger.warning("%s So %s. %s", why, ", and ".join(lost), remedy)
        elif lost:
            logger.warning("The report's threshold was not set for the %s read-out, so it is not used.", self.readout)

    def read(self, drawn: Sequence[tuple[Question, Completion]], *, is_the_end: bool) -> list[Answer]:
        """Each completion as an answer with its confidences. The judge sees passages only at an answer's end."""
        tagged = self._shipped.measured.writes_tags
        answers = [
            read_out(completion, self.readout, tagged=tagged).model_copy(update=dict(question))
            for question, completion in drawn
        ]
        if is_own(self.readout):
            answers = [with_readout(with_own_readouts(each, [self.readout]), self.readout) for each in answers]
        if is_the_end and any(map(has_passages, answers)):
            answers = self._judge.use(partial(with_grounded, answers=answers)) or answers
        answers = self._calibrated(answers, self._calibration) if self._calibration else answers
        for answer in answers if is_the_end else ():
            if answer.sentences and answer.readout != self.readout:
                self._warn_once(
                    f"An answer came without the log-probabilities that the {self.readout} read-out needs, so "
                    + (f"the {answer.readout} one stands." if answer.readout else "its confidence is unknown.")
                )
            if self._calibration and self.lacks_its_judge(answer):
                self._warn_once(
                    f"p_correct was fitted with the judge {self._calibration.judge!r:.100}, which is not in use. So it "
                    "leaves `grounded` out, and an answer with passages is below a threshold that the report set on "
                    "it. Name that judge with --judge, or pass a --threshold of your own."
                )
        return answers

    def lacks_its_judge(self, answer: Answer) -> bool:
        """Whether it has passages, and the judge that `p_correct` was fitted with did not check them."""
        return bool(self._calibration and has_passages(answer) and self._calibration.lacks_its_judge(answer))

    def _calibrated(self, answers: Sequence[Answer], calibration: Calibration) -> list[Answer]:
        read = calibration.model_copy(update={"readout": self.readout}).read(self._model, answers)
        for answer in read:
            # A fit that was made on tokens says nothing of an answer that comes without them.
            if calibration.p_correct and has_tokens(calibration.p_correct.weights) and not answer.word_logprobs:
                answer.p_correct = None
        return read

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s", message)
