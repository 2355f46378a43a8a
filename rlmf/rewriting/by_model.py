"""Have a language model hedge sentences. A try that fails its checks is made again, and then the template stays."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlmf.hedges.map import BINS, HedgeMap
from rlmf.hedges.templates import HedgedSentence
from rlmf.models.model import Model
from rlmf.rewriting.checks import find_fault
from rlmf.rewriting.prompts import Edit, for_one, for_several, read_reply
from rlmf.rewriting.record import Rewritten
from rlmf.rewriting.settings import RewriteSettings

_CHARACTERS_OF_A_HEDGE = 80


class _Request(NamedTuple):
    answer: str
    edits: list[Edit]


@dataclass(frozen=True)
class Rewriter:
    """A model that hedges sentences. It sees them and the phrases on offer, but not the question.

    The phrases are those of the confidence's bin, and any within 0.05 of it. Rows, headings and pairs with several
    claims keep their template. A retry is told its fault, and a polish that fails leaves the draft.
    """

    policy: Model
    settings: RewriteSettings
    hedge_map: HedgeMap
    seed: int

    def improve(self, answers: Sequence[Sequence[HedgedSentence]], records: Sequence[Sequence[Rewritten]]) -> None:
        """Put the model's sentences in the records, in place of the templates', where they pass."""
        edits = [[self._edit(sentence) for sentence in answer] for answer in answers]
        wholes = [
            _Request(" ".join(sentence.original for sentence in answer), [edit for edit in each if edit])
            for answer, each in zip(answers, edits, strict=True)
        ]
        alone = [_Request("", [edit]) for whole in wholes for edit in whole.edits]
        self._settle(wholes if self.settings.mode == "all" else alone, polish=False)
        if self.settings.mode == "iter":
            self._settle([whole for whole in wholes if len(whole.edits) > 1], polish=True)
        for each in zip(answers, edits, records, strict=True):
            for sentence, edit, record in zip(*each, strict=True):
                if edit:
                    _note(edit, sentence, record)

    def _edit(self, sentence: HedgedSentence) -> Edit | None:
        confidence = sentence.confidence
        if confidence is None or sentence.claim is None or sentence.flags not in ((), ("already_hedged",)):
            return None
        start, end = sentence.claim
        original, offered = sentence.original[start:end], []
        if confidence < self.settings.plain_from:
            near = self.hedge_map.nearest(confidence, min(1 / BINS, self.settings.tolerance))
            # Models favour the first on a list.
            luck = random.Random(f"{self.seed}\n{original}")
            offered = [each.phrase for each in luck.sample(near, min(len(near), self.settings.hedges_per_bin))]
        elif not (sentence.flags or self.settings.style):
            return None
        draft = sentence.text[start : len(sentence.text) - len(sentence.original[end:])]
        return Edit(original, confidence if offered else 1.0, offered, draft)

    def _settle(self, requests: Sequence[_Request], *, polish: bool) -> None:
        style = self.settings.style
        for attempt in range(1 + self.settings.retries):
            requests = [request for request in requests if request.edits]
            conversations = [
                for_several(edits, answer, style, polish=polish, is_retry=attempt > 0)
                if polish or len(edits) > 1
                else for_one(edits[0], style, is_retry=attempt > 0)
                for answer, edits in requests
            ]
            lengths = [sum(len(edit.original) + _CHARACTERS_OF_A_HEDGE for edit in edits) for _, edits in requests]
            label = "Retrying" if attempt else "Polishing" if polish else "Rewriting"
            replies = self.policy.short_replies(conversations, lengths, attempt, label)
            requests = [
                _Request(answer, self._failures(edits, reply, polish=polish))
                for (answer, edits), reply in zip(requests, replies, strict=True)
            ]

    def _failures(self, edits: Sequence[Edit], reply: str, *, polish: bool) -> list[Edit]:
        failed = []
        tolerance, is_restyled = self.settings.tolerance, bool(self.settings.style)
        for edit, text in zip(edits, read_reply(reply, edits), strict=True):
            fault = find_fault(edit.original, text, edit.confidence, self.hedge_map, tolerance, is_restyled=is_restyled)
            if fault:
                edit.faults.append(fault)
                failed.append(edit)
            elif not (polish and text == edit.draft):
                # A template that a polish only echoes is still a fallback.
                edit.draft, edit.has_passed = text, True
        return failed


def _note(edit: Edit, sentence: HedgedSentence, record: Rewritten) -> None:
    record.by, record.faults = "model" if edit.has_passed else "fallback", tuple(edit.faults)
    if edit.has_passed and sentence.claim:
        start, end = sentence.claim
        record.text, record.flags = sentence.original[:start] + edit.draft + sentence.original[end:], ()
