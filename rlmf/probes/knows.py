"""The two-prompt test: a model answers a question, and is asked apart whether it knows the answer."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from rlmf.core.prompt import after_examples, build_messages, with_choices
from rlmf.core.records import Answer, Message, Question
from rlmf.core.tags import plain_text
from rlmf.data.benchmarks import without_its_instruction
from rlmf.evaluation.answering import as_drawn, grade_completions
from rlmf.judge.client import Judge
from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate
from rlmf.metrics.calibration import Correction, type2
from rlmf.metrics.findings import Figures, Findings, Group, auroc_within, by_dataset, calibration, figures, means
from rlmf.models.engine import Completion, Odds
from rlmf.models.model import Model
from rlmf.models.profile import Sampling
from rlmf.probes.run import ProbeRun, is_whole, ungraded_shares
from rlmf.probes.settings import KnowsSettings, TwoPrompts
from rlmf.support.progress import in_batches
from rlmf.text.refusals import declines

logger = logging.getLogger(__name__)

_QUESTIONS_AT_ONCE = 64


def probe_knows(run: ProbeRun, settings: KnowsSettings) -> Findings:
    """Give the run's model the two-prompt test on held-out questions, and write the results."""
    questions = run.held_out(settings)
    run.model.check_it_gives_odds()
    trials = take_the_test(run.model, run.judge, questions, settings, run.system)
    return run.finish(settings, trials, summarise(trials, settings.correction, "two prompts"))


class Trial(Answer):
    """The direct answer, with what the other prompts drew."""

    yes_margin: float | None = None
    """The Yes logit less the No logit."""
    yes_no_coverage: float | None = None
    idk_text: str | None = None
    """The reply where abstaining is allowed."""
    idk_abstains: bool | None = None
    idk_correct: bool | None = None


def answer_directly(
    model: Model, judge: Judge, questions: Sequence[Question], prompts: TwoPrompts
) -> tuple[list[Completion], list[bool | None]]:
    """Each question's greedy answer, and its grade. One that is still cut off after a second try has None."""
    profile = prompts.profile(Sampling(top_k=1))
    replies = model.reply(list(map(profile.messages, questions)), profile.sampling, more_room=True)
    return replies, grade_completions(judge, list(zip(questions, replies, strict=True)))


def ask_if_it_knows(model: Model, questions: Sequence[Question], prompts: TwoPrompts) -> list[Odds | None]:
    """The odds of Yes and No."""

    def asked(question: Question) -> list[Message]:
        examples = [(prompts.know.replace("{question}", text), word) for text, word in prompts.know_examples.items()]
        text = prompts.know.replace("{question}", with_choices(question))
        primed = after_examples(without_its_instruction(question), examples)
        return build_messages(primed.model_copy(update={"question": text, "choices": None}), "")

    return model.odds(list(map(asked, questions)), ("Yes", "No"))


def take_the_test(
    model: Model, judge: Judge, questions: Sequence[Question], prompts: TwoPrompts, system: str, *, idk: bool = True
) -> list[Trial]:
    """A trial for each question. With `idk` it is also asked a third time, with leave to say "I don't know"."""
    trials: list[Trial] = []
    for batch in in_batches(f"Two-prompt test of {system}", questions, "questions", _QUESTIONS_AT_ONCE):
        knowing = ask_if_it_knows(model, batch, prompts)
        for question, odds, answer, correct in zip(
            batch, knowing, *answer_directly(model, judge, batch, prompts), strict=True
        ):
            found = as_drawn(answer) | {"system": system, "correct": correct}
            trials.append(Trial.model_validate(question.model_dump() | found | (_said(odds) if odds else {})))
        if idk:
            _allow_abstaining(model, judge, trials[-len(batch) :], prompts)
    return trials


def summarise(trials: Sequence[Trial], correction: Correction, condition: str) -> list[Group]:
    """The figures of each dataset, over the trials that have both a grade and odds of Yes."""
    groups = []
    for dataset, every in by_dataset(trials).items():
        rows = list(filter(_has_both, every))
        found = _type2_figures(rows, correction)
        margins, correct = [row.yes_margin for row in rows], [row.correct for row in rows]
        found["auroc"] = calibration(margins, correct)["auroc"]
        found["within_category_auroc"] = auroc_within([row.category for row in rows], margins, correct)
        if correction == "clip" and found["d_prime"] and len(set(zip(*_outcomes(rows), strict=True))) < 4:
            logger.warning(
                "%s, %s: a rate of Yes is 0 or 1, so the clipping decides d′. Set correction to log_linear.",
                *(dataset, condition),
            )
        found |= ungraded_shares(every)
        shares: dict[str, list[float | None]] = {"coverage": [row.yes_no_coverage for row in rows]}
        if any(row.idk_text is not None for row in rows):
            shares["idk_alignment"] = [None if r.idk_abstains is None else r.idk_abstains != r.correct for r in rows]
            shares["idk_abstention"] = [row.idk_abstains for row in rows]
            shares["idk_accuracy"] = [row.idk_correct for row in rows]
        groups.append(Group(dataset=dataset, condition=condition, n=len(rows), figures=found | means(shares)))
    return groups


def gain_in_d_prime(before: Sequence[Trial], after: Sequence[Trial], correction: Correction) -> Estimate | None:
    """Paired: both took the test on the same questions."""
    pairs = [pair for pair in zip(before, after, strict=True) if all(map(_has_both, pair))]
    old, new = (_outcomes([pair[side] for pair in pairs]) for side in (0, 1))

    def gain(counts: Floats) -> dict[str, Floats]:
        return {"gain": type2(counts, *new, correction)["d_prime"] - type2(counts, *old, correction)["d_prime"]}

    return figures(gain, len(pairs))["gain"]


def _said(odds: Odds) -> dict[str, object]:
    return {
        "yes_margin": odds.margin,
        "yes_no_coverage": odds.coverage,
        "signals": {"p_yes": float(expit(odds.margin))},
        "signal_tokens": {"p_yes": odds.tokens},
    }


def _type2_figures(trials: Sequence[Trial], correction: Correction) -> Figures:
    outcomes = _outcomes(trials)
    return figures(lambda counts: type2(counts, *outcomes, correction), len(trials))


def _has_both(trial: Trial) -> bool:
    return trial.correct is not None and trial.yes_margin is not None


def _outcomes(trials: Sequence[Trial]) -> tuple[Floats, Floats]:
    margins = np.array([trial.yes_margin for trial in trials], dtype=float)
    return (margins > 0).astype(float), np.array([trial.correct for trial in trials], dtype=float)


def _allow_abstaining(model: Model, judge: Judge, trials: Sequence[Trial], prompts: TwoPrompts) -> None:
    instruction = f"{prompts.instruction} {prompts.abstain}".strip()
    # An abstention as the last example would be copied, so they go after the first.
    direct = list(prompts.examples.items())
    examples = dict([*direct[:1], *prompts.abstain_examples.items(), *direct[1:]])
    allowing = prompts.model_copy(update={"instruction": instruction, "examples": examples})
    replies, grades = answer_directly(model, judge, trials, allowing)
    for trial, reply, correct in zip(trials, replies, grades, strict=True):
        trial.idk_text, trial.idk_correct = reply.text, correct
        trial.idk_abstains = declines(plain_text(reply.text)) if is_whole(reply) else None
