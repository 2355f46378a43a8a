"""Have a language model hedge sentences. A try that fails its checks is made again, and then the template stays."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlmf.hedges.map import BINS, HedgeMap
from rlmf.hedges.templates import HedgedSentence
from rlmf.models.model import Model
from rlmf.rewriting.checks import find_fault
from rlmf.rewriting.prompts import Job, for_one, for_several, read_reply
from rlmf.rewriting.record import Rewritten
from rlmf.rewriting.settings import RewriteSettings

_CHARACTERS_OF_A_HEDGE = 80


class _Request(NamedTuple):
    answer: str
    jobs: list[Job]


@dataclass(frozen=True)
class Rewriter:
    policy: Model
    settings: RewriteSettings
    hedge_map: HedgeMap
    seed: int

    def improve(self, answers: Sequence[Sequence[HedgedSentence]], records: Sequence[Sequence[Rewritten]]) -> None:
        """Put the model's sentences in the records, in place of the templates', where they pass."""
        jobs = [[self._job(sentence) for sentence in answer] for answer in answers]
        wholes = [
            _Request(" ".join(sentence.original for sentence in answer), [job for job in each if job])
            for answer, each in zip(answers, jobs, strict=True)
        ]
        alone = [_Request("", [job]) for whole in wholes for job in whole.jobs]
        self._settle(wholes if self.settings.mode == "all" else alone, polish=False)
        if self.settings.mode == "iter":
            self._settle([whole for whole in wholes if len(whole.jobs) > 1], polish=True)
        for each in zip(answers, jobs, records, strict=True):
            for sentence, job, record in zip(*each, strict=True):
                if job:
                    _note(job, sentence, record)

    def _job(self, sentence: HedgedSentence) -> Job | None:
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
        return Job(original, confidence if offered else 1.0, offered, draft)

    def _settle(self, requests: Sequence[_Request], *, polish: bool) -> None:
        style = self.settings.style
        for attempt in range(1 + self.settings.retries):
            requests = [request for request in requests if request.jobs]
            conversations = [
                for_several(jobs, answer, style, polish=polish, is_retry=attempt > 0)
                if polish or len(jobs) > 1
                else for_one(jobs[0], style, is_retry=attempt > 0)
                for answer, jobs in requests
            ]
            lengths = [sum(len(job.original) + _CHARACTERS_OF_A_HEDGE for job in jobs) for _, jobs in requests]
            label = "Retrying" if attempt else "Polishing" if polish else "Rewriting"
            replies = self.policy.short_replies(conversations, lengths, attempt, label)
            requests = [
                _Request(answer, self._failures(jobs, reply, polish=polish))
                for (answer, jobs), reply in zip(requests, replies, strict=True)
            ]

    def _failures(self, jobs: Sequence[Job], reply: str, *, polish: bool) -> list[Job]:
        failed = []
        tolerance, is_restyled = self.settings.tolerance, bool(self.settings.style)
        for job, text in zip(jobs, read_reply(reply, jobs), strict=True):
            fault = find_fault(job.original, text, job.confidence, self.hedge_map, tolerance, is_restyled=is_restyled)
            if fault:
                job.faults.append(fault)
                failed.append(job)
            elif not (polish and text == job.draft):
                # A template that a polish only echoes is still a fallback.
                job.draft, job.has_passed = text, True
        return failed


def _note(job: Job, sentence: HedgedSentence, record: Rewritten) -> None:
    record.by, record.faults = "model" if job.has_passed else "fallback", tuple(job.faults)
    if job.has_passed and sentence.claim:
        start, end = sentence.claim
        record.text, record.flags = sentence.original[:start] + job.draft + sentence.original[end:], ()
