"""Answers with confidences to answers with hedges."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rlmf.core.records import Answer, Sentence
from rlmf.core.systems import REWRITTEN
from rlmf.core.tags import TAG, plain_text, sentences_of
from rlmf.hedges.layout import Piece, joined, listed_pieces, tagged_pieces
from rlmf.hedges.map import HedgeMap, load_map
from rlmf.hedges.templates import Hedger
from rlmf.readouts.best_signal import CONFIDENCE, BestSignal, best_signal, signal_named
from rlmf.rewriting.record import Rewriting, Rewritten, rewriting_of
from rlmf.rewriting.settings import RewriteSettings

if TYPE_CHECKING:
    from rlmf.models.model import Model


def rewrite(
    answers: Sequence[Answer], settings: RewriteSettings, seed: int, journal: Path | None, signal: str | None = None
) -> list[Answer]:
    """Each answer with `hedged`, and an account of it under `rewriting`. `journal` keeps a model's replies.

    One that states no confidence is hedged by `signal`, or else by the best that it has.
    """
    hedge_map = load_map(settings.hedge_map)
    prefer = signal_named(signal, answers)
    signals = [best_signal(answer, prefer) for answer in answers]
    layouts = list(map(_pieces, answers, signals))
    hedgers = (
        Hedger(hedge_map, seed, answer.question, hedge_below=settings.hedge_below, language=settings.language)
        for answer in answers
    )
    templated = [hedger.answer(pieces) for hedger, pieces in zip(hedgers, layouts, strict=True)]
    records = [
        [
            Rewritten(text=sentence.text, number=piece.number, confidence=sentence.confidence, flags=sentence.flags)
            for piece, sentence in zip(pieces, sentences, strict=True)
        ]
        for pieces, sentences in zip(layouts, templated, strict=True)
    ]
    if settings.model:
        from rlmf.models.model import Model
        from rlmf.rewriting.by_model import Rewriter

        policy = Model(settings.model, endpoint=settings.endpoint, journal=journal)
        Rewriter(policy, settings, hedge_map, seed).improve(templated, records)
    mode, rewritten = settings.mode if settings.model else None, []
    for answer, best, pieces, sentences in zip(answers, signals, layouts, records, strict=True):
        account = Rewriting(
            hedge_map=hedge_map.name, model=settings.model, mode=mode, signal=best and best.name, sentences=sentences
        )
        hedged = joined(pieces, (sentence.text for sentence in sentences))
        rewritten.append(answer.model_copy(update={"hedged": hedged, "rewriting": account.model_dump(mode="json")}))
    return rewritten


def as_system(rewritten: Sequence[Answer], hedge_map: HedgeMap, rater: "Model | None") -> list[Answer]:
    """The answers as a reader meets them: the hedged text, with c read back from its words, and g as it was.

    A refusal, a question or a heading asserts nothing, and is left out of `sentences`.
    """
    from rlmf.evaluation.linguistic import rate, read_by

    accounts = list(map(rewriting_of, rewritten))
    claims = [_claims(answer, account) for answer, account in zip(rewritten, accounts, strict=True)]
    values = iter(rate([record.text for each in claims for _, record in each if record], hedge_map, rater))
    system = []
    for answer, account, each in zip(rewritten, accounts, claims, strict=True):
        update = {
            "system": REWRITTEN,
            "text": answer.hedged,
            "sentences": [replace(sentence, expressed=next(values) if record else None) for sentence, record in each],
            "refused": not each and any("refusal" in record.flags for record in account.sentences),
            "hedge_map": account.hedge_map,
        }
        system.append(answer.model_copy(update=update | read_by(rater)))
    return system


def _pieces(answer: Answer, best: BestSignal | None) -> list[Piece]:
    if best and best.name != CONFIDENCE:
        standing_in = [replace(s, expressed=value) for s, value in zip(best.sentences, best.values, strict=True)]
        return listed_pieces(standing_in, plain_text(answer.text or ""))
    # A rewritten answer's text has its hedges already, and its sentences are bare.
    text = "" if answer.sentences and answer.system == REWRITTEN else answer.text or ""
    if not TAG.search(text):
        return listed_pieces(answer.sentences, text) if answer.sentences else tagged_pieces(text)
    pieces, stored = tagged_pieces(text), answer.sentences
    if not stored:
        return pieces
    if [piece.text for piece in pieces if piece.number is not None] != [sentence.text for sentence in stored]:
        return listed_pieces(stored, "")
    # The report goes by `sentences`, where the two differ.
    return [p if p.number is None else p._replace(confidence=_first(stored[p.number].expressed, p)) for p in pieces]


def _first(expressed: float | None, piece: Piece) -> float | None:
    return piece.confidence if expressed is None else expressed


def _claims(answer: Answer, account: Rewriting) -> list[tuple[Sentence, Rewritten | None]]:
    by_number = {record.number: record for record in account.sentences}
    pairs = [(sentence, by_number.get(number)) for number, sentence in enumerate(sentences_of(answer))]
    return [(s, record) for s, record in pairs if not (record and {"refusal", "no_claim"} & set(record.flags))]
