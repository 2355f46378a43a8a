"""What a caller gets: an answer's sentences, hedged as they come, and the numbers of the whole."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress
from statistics import fmean

from rlmf.core.records import Answer
from rlmf.core.tags import plain_text
from rlmf.hedges.layout import Piece, listed_pieces, tagged_pieces
from rlmf.hedges.streaming import before_a_stop, not_yet_sent
from rlmf.hedges.templates import Flag, HedgedSentence, Hedger
from rlmf.models.engine import Completion
from rlmf.text.claims import which_claim
from rlmf.transport.chat_reply import Finish


@dataclass(frozen=True)
class ScoredSentence:
    """One sentence of a `Reply`.

    Attributes:
        text: The sentence as the model wrote it, without tags.
        hedged: The same with its doubt in words.
        confidence: How likely the model is to say the same again, from 0 to 1. None where it is unknown.
        flags: Why it has no phrase of the hedge map: `unreadable` (its confidence is), `other_language`,
            `already_hedged`, `refusal`, `code` or `no_claim`. Empty for an ordinary claim.
        grounded: How far the passages support it, from 0 to 1. None without passages or a judge, and where it claims
            nothing.
    """

    text: str
    hedged: str
    confidence: float | None
    flags: tuple[Flag, ...] = ()
    grounded: float | None = None

    @property
    def is_a_claim(self) -> bool:
        """False for a refusal, for code, and for a question, a request, a courtesy or a label."""
        return HedgedSentence(self.hedged, self.text, self.confidence, self.flags).is_a_claim


@dataclass(frozen=True)
class Reply:
    """An answer from a `Scorer`, with how far to trust it.

    Attributes:
        hedged: The answer, with its doubt in words.
        confidence: How likely the model is to say the same again, from 0 to 1: the mean over the sentences that claim
            something. A model can be consistent and wrong. None if no claim has a confidence.
        weakest: The confidence of the least sure claim.
        grounded: How far the passages support the claim that they support least. None without passages or a judge.
        p_correct: The chance that the answer is right. None where the run had too few labels to fit it, or the fit does
            not hold for the model as it now runs.
        below_threshold: Whether to hand the answer over to a person. It goes by `p_correct` or by `weakest`, as
            `Scorer.threshold_on` says. It is also True for an answer with no claim, with a claim of unknown confidence,
            or without the log-probabilities that the threshold was set on. None where there is no threshold.
        sentences: A `ScoredSentence` for each, with `text`, `hedged`, `confidence`, `grounded` and `flags`.
        text: The answer as the model wrote it. Any tags hold the read-out's numbers.
        readout: The read-out that gave the confidences. If a server sent no log-probabilities, it is `sampled`, or None
            for a model that states no number.
        finish: Why the answer ended: `stop`, `length`, or `filter` for a server's content filter. None while it is
            being streamed.
        failure: In a batch, why this question has no answer.
        prompt_tokens: The prompt's length. 0 where a server has not given it.
        completion_tokens: The answer's length, likewise.
    """

    hedged: str = ""
    confidence: float | None = None
    p_correct: float | None = None
    below_threshold: bool | None = None
    sentences: list[ScoredSentence] = field(default_factory=list)
    text: str = ""
    readout: str | None = None
    finish: Finish | None = "stop"
    failure: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    weakest: float | None = None
    grounded: float | None = None

    @property
    def truncated(self) -> bool:
        """Whether the answer was cut off by `max_tokens`."""
        return self.finish == "length"


def replies_to(
    completions: Iterable[Completion],
    read: Callable[[Completion, bool], Answer],
    hedger: Hedger,
    stops: Sequence[str] = (),
    *,
    by_sentence: bool = False,
) -> Iterator[tuple[Reply, Answer]]:
    """The replies to one answer as it grows: the last alone, or with `by_sentence` one at each new sentence.

    `read` is told whether this is the answer's end, when alone the passages are consulted.
    """
    hedged, sentences = "", list[HedgedSentence]()
    for completion in completions:
        if not (completion.finish or by_sentence or stops):
            continue
        answer = read(completion, bool(completion.finish))
        pieces, is_stopped = before_a_stop(_pieces(answer, completion), stops, is_whole=bool(completion.finish))
        finish = "stop" if is_stopped else completion.finish
        new = not_yet_sent(pieces, sentences)
        if not (finish or (by_sentence and new)):
            continue
        if finish and not completion.finish:
            answer = read(completion, True)
        for piece in new:
            sentences.append(hedger.piece(piece))
            hedged += piece.gap + sentences[-1].text
        hedged += hedger.ending() if finish else ""
        yield _reply(hedged, _scored(sentences, pieces, answer), answer, replace(completion, finish=finish)), answer
        if finish:
            return


def _reply(hedged: str, sentences: list[ScoredSentence], answer: Answer, completion: Completion) -> Reply:
    claims = list(compress(sentences, which_claim(answer.question, [each.text for each in sentences])))
    known = [each.confidence for each in claims if each.confidence is not None]
    return Reply(
        hedged=hedged,
        confidence=fmean(known) if known else None,
        weakest=min(known, default=None),
        p_correct=answer.p_correct if completion.finish and sentences else None,
        grounded=min((each.grounded for each in sentences if each.grounded is not None), default=None),
        sentences=sentences,
        text=answer.text or "",
        readout=answer.readout,
        finish=completion.finish,
        prompt_tokens=completion.prompt_tokens,
        completion_tokens=completion.completion_tokens,
    )


def _scored(sent: Sequence[HedgedSentence], pieces: Sequence[Piece], answer: Answer) -> list[ScoredSentence]:
    """Later words can move a sentence's end, so one that was sent has the `grounded` of the piece that it begins in."""
    values = [None if each.number is None else (answer.sentences or [])[each.number].grounded for each in pieces]
    ends = list(accumulate(len("".join(piece.text.split())) for piece in pieces))
    starts = accumulate((len("".join(each.original.split())) for each in sent), initial=0)
    values.append(None)
    return [
        ScoredSentence(each.original, each.text, each.confidence, each.flags, values[bisect_right(ends, start)])
        for each, start in zip(sent, starts, strict=False)
    ]


def _pieces(answer: Answer, completion: Completion) -> list[Piece]:
    text, sentences = answer.text or "", answer.sentences or []
    if answer.expressed_by == "tags":
        # The tags hold each number rounded.
        return [
            piece if piece.number is None else piece._replace(confidence=sentences[piece.number].expressed)
            for piece in tagged_pieces(text)
        ]
    pieces = listed_pieces(sentences, plain_text(text))
    while not completion.finish and pieces and pieces[-1].number is None:
        pieces.pop()
    return pieces
