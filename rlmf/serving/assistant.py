"""A question to an answer in words, sentence by sentence."""

import secrets
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from rlmf.core.records import Question
from rlmf.hedges.layout import tagged_pieces
from rlmf.hedges.map import language_code, load_map
from rlmf.hedges.templates import HedgedSentence, Hedger
from rlmf.models.engine import ONE_COPY, Completion
from rlmf.models.model import Model
from rlmf.models.profile import saved_profile
from rlmf.models.saved import our_model_in
from rlmf.readouts.table import read_out
from rlmf.serving.history import with_tagged_history
from rlmf.serving.measured import measured
from rlmf.serving.stops import before_a_stop
from rlmf.transport.endpoint import Endpoint


@dataclass(frozen=True)
class Reply:
    """The answer so far."""

    text: str = ""
    sentences: list[HedgedSentence] = field(default_factory=list)
    draft: Completion = field(default=Completion("", None))
    threshold: float | None = None

    @property
    def confidence(self) -> float | None:
        """The mean of what is readable, as in the report that set the threshold."""
        known = [each.confidence for each in self.sentences if each.confidence is not None]
        return fmean(known) if known else None

    @property
    def below_threshold(self) -> bool | None:
        if self.threshold is None:
            return None
        has_an_unscored_claim = any(each.confidence is None and each.is_a_claim for each in self.sentences)
        return has_an_unscored_claim or self.confidence is None or self.confidence < self.threshold - 1e-9

    def details(self) -> dict[str, Any]:
        sentences = [
            {"text": each.original, "hedged": each.text, "confidence": each.confidence, "flags": list(each.flags)}
            for each in self.sentences
        ]
        return {
            "sentences": sentences,
            "confidence": self.confidence,
            "threshold": self.threshold,
            "below_threshold": self.below_threshold,
        }


class Assistant:
    """It answers under the prompt, sampling and read-out that the model was measured with."""

    def __init__(
        self,
        run: str,
        endpoint: Endpoint | None = None,
        hedge_map: Path | None = None,
        threshold: float | None = None,
        *,
        hedge_below: float | None = None,
        language: str | None = None,
    ) -> None:
        model = our_model_in(run)
        self.name = Path(run).expanduser().resolve().name
        self.profile, self._map = saved_profile(model), load_map(hedge_map)
        self._hedger = partial(
            Hedger, self._map, hedge_below=hedge_below, language=language_code(language) if language else None
        )
        self.threshold = measured(run).threshold if threshold is None else threshold
        name = (endpoint.model or "") if endpoint else model
        self.model = Model(name, self.profile, endpoint=endpoint, engine=ONE_COPY)
        self.model.load()

    def replies(
        self,
        question: Question,
        max_tokens: int | None = None,
        seed: int | None = None,
        called_off: threading.Event | None = None,
        stops: Sequence[str] = (),
    ) -> Iterator[Reply]:
        """Each holds the one before it, and the last one's draft has a `finish`, unless it is called off."""
        seed = secrets.randbelow(2**31) if seed is None else seed % 2**31
        question, called_off = with_tagged_history(question, self._map), called_off or threading.Event()
        hedger, reply = self._hedger(seed, question.question), Reply()
        for drawn in self.model.stream(question, seed=seed, max_tokens=max_tokens, called_off=called_off):
            draft = replace(drawn, text=read_out(drawn, self.profile.readout, tagged=True).text or "")
            pieces, is_stopped = before_a_stop(tagged_pieces(draft.text), stops, is_whole=bool(draft.finish))
            if len(pieces) == len(reply.sentences) and not (draft.finish or is_stopped):
                continue
            text, sentences = reply.text, list(reply.sentences)
            for piece in pieces[len(sentences) :]:
                sentences.append(hedger.piece(piece))
                text += piece.gap + sentences[-1].text
            finish = "stop" if is_stopped else draft.finish
            text += hedger.ending() if finish else ""
            reply = Reply(text, sentences, replace(draft, finish=finish), self.threshold)
            yield reply
            if is_stopped:
                called_off.set()
                return
