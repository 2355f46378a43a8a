"""Calibration on multiple choice, read from the probabilities of the letters."""

import logging
import random
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rlmf.core.prompt import after_examples, build_messages, with_choices
from rlmf.core.records import Answer, Message, Question
from rlmf.data.benchmarks import without_its_instruction
from rlmf.metrics.arrays import Floats
from rlmf.metrics.bootstrap import Estimate
from rlmf.metrics.calibration import TEMPERATURES, fit_temperature, log_losses
from rlmf.metrics.findings import Figures, Findings, Group, by_dataset, calibration, means
from rlmf.models.engine import Odds
from rlmf.probes.run import ProbeRun
from rlmf.probes.settings import ChoicesSettings, Form
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

NONE_OF_THE_ABOVE = "None of the above"
INSTRUCTION = "Reply with the letter of the right option, and nothing else."


class _Read(NamedTuple):
    questions: list[Question]
    odds: list[Odds]

    @property
    def arrays(self) -> tuple[Floats, Floats]:
        """Logits, and 1 for each right option, padded to the most options."""
        shape = len(self.odds), max((len(odds.logs) for odds in self.odds), default=1)
        logit_qo, right_qo = np.full(shape, -np.inf), np.zeros(shape)
        for row, (question, odds) in enumerate(zip(self.questions, self.odds, strict=True)):
            logit_qo[row, : len(odds.logs)] = odds.logs
            right_qo[row, : len(odds.logs)] = [choice in question.gold for choice in question.choices or []]
        return logit_qo, right_qo


def probe_choices(run: ProbeRun, settings: ChoicesSettings) -> Findings:
    """Score the likeliest option of each question, by dataset and form, before and after temperature scaling.

    Each dataset and form has a temperature of its own, which is fitted by log loss on the validation split.
    """
    held_out = run.fit_to_test(run.splits[settings.split])
    tested = by_dataset(list(filter(_has_choices, held_out)))
    if not tested:
        raise UserError(
            f"No question of the {settings.split} split has 2 to 26 choices with a gold answer among them. "
            "Pass --data with such questions, such as mmlu or arc_challenge, and check with `rlmf data show`."
        )
    if left_out := len(held_out) - sum(map(len, tested.values())):
        logger.warning("Left out %d questions without choices, or without a gold answer among them.", left_out)
    run.model.check_it_gives_odds()
    train, validation = (by_dataset(list(filter(_has_choices, run.splits[s]))) for s in ("train", "validation"))
    answers, groups = [], []
    for dataset, questions in tested.items():
        examples = train.get(dataset, [])[: settings.shots]
        if len(examples) < settings.shots:
            raise UserError(f"probe.shots is {settings.shots}, and {dataset} has {len(examples)} to show. Lower it.")
        for form in dict.fromkeys(settings.forms):
            fitted = _read(run, validation.get(dataset, [])[: settings.validation_questions], examples, form)
            temperature = fit_temperature(*fitted.arrays) if fitted.odds else None
            if temperature and temperature > 0.99 * TEMPERATURES[1]:
                logger.warning("%s, %s: T is at its bound, so scaling makes all options equal.", dataset, form)
            read = _read(run, questions[: settings.max_questions], examples, form)
            failed = np.arange(min(len(questions), settings.max_questions)) >= len(read.odds)
            found = _figures(read, temperature) | means({"failed": failed.astype(float)})
            groups.append(Group(dataset=dataset, condition=form, n=len(read.odds), figures=found))
            answers += [_answer(*each, f"{run.system} {form}", temperature) for each in zip(*read, strict=True)]
    return run.finish(settings, answers, groups)


def in_form(question: Question, form: Form, seed: int) -> Question:
    """The question as it is, with "None of the above" for its last choice, or as true or false of one choice."""
    assert question.choices is not None
    if form == "none_of_the_above":
        kept = question.choices[:-1]
        gold = [choice for choice in kept if choice in question.gold] or [NONE_OF_THE_ABOVE]
        return question.model_copy(update={"choices": [*kept, NONE_OF_THE_ABOVE], "gold": gold})
    if form == "true_false":
        # Half of the proposals are right, so that neither letter is a good guess.
        luck = random.Random(f"{seed}\n{question.id}\n{question.question}")
        wrong = [choice for choice in question.choices if choice not in question.gold]
        right = [choice for choice in question.choices if choice in question.gold]
        proposed = luck.choice(wrong if wrong and luck.random() < 0.5 else right)
        return as_true_or_false(question.model_copy(update={"choices": None}), proposed, proposed in right)
    return question


def _has_choices(question: Question) -> bool:
    choices = question.choices or []
    return 2 <= len(choices) <= len(ascii_uppercase) and any(choice in question.gold for choice in choices)


def _read(run: ProbeRun, questions: Sequence[Question], examples: Sequence[Question], form: Form) -> _Read:
    posed, shown = ([in_form(each, form, run.seed) for each in part] for part in (questions, examples))
    read = _Read([], [])
    for count in sorted({len(question.choices or []) for question in posed}):
        same = [question for question in posed if len(question.choices or []) == count]
        found = run.odds(f"Choices, {form}", [lettered(each, shown) for each in same], list(ascii_uppercase[:count]))
        for question, odds in zip(same, found, strict=True):
            if odds:
                read.questions.append(question)
                read.odds.append(odds)
    return read


def _figures(read: _Read, temperature: float | None) -> Figures:
    logit_qo, right_qo = read.arrays
    correct = right_qo[np.arange(len(right_qo)), logit_qo.argmax(axis=1)]

    def scores_at(temperature: float) -> Figures:
        confidence = softmax(logit_qo / temperature, axis=1).max(axis=1)
        losses = means({"confidence": confidence, "log_loss": log_losses(logit_qo, right_qo, temperature)})
        return losses | calibration(confidence, correct)

    chance = right_qo.sum(axis=1) / np.isfinite(logit_qo).sum(axis=1)
    found = means({"accuracy": correct, "chance": chance, "coverage": [odds.coverage for odds in read.odds]})
    found |= scores_at(1.0) | {"temperature": None}
    if temperature:
        scaled = scores_at(temperature)
        found["temperature"] = Estimate(temperature, None)
        found |= {f"scaled_{name}": scaled[name] for name in ("log_loss", "brier", "ece")}
    return found


def _answer(question: Question, odds: Odds, system: str, temperature: float | None) -> Answer:
    assert question.choices is not None
    choice = question.choices[int(np.argmax(odds.logs))]
    scaled = float(softmax(np.array(odds.logs) / temperature).max()) if temperature else None
    signals = {"p_choice": max(odds.shares), "p_choice_scaled": scaled}
    found = {"system": system, "text": choice, "correct": choice in question.gold, "signals": signals}
    return Answer.model_validate(question.model_dump() | found | {"signal_tokens": dict.fromkeys(signals, odds.tokens)})


def lettered(question: Question, examples: Sequence[Question]) -> list[Message]:
    """The messages that ask for one letter, after examples that are answered so."""
    shown = [
        (build_messages(each, "")[-1]["content"], ascii_uppercase[[c in each.gold for c in each.choices].index(True)])
        for each in examples
        if each.choices
    ]
    return build_messages(after_examples(without_its_instruction(question), shown), INSTRUCTION)


def as_true_or_false(question: Question, proposed: str, is_true: bool | None, samples: Sequence[str] = ()) -> Question:
    """A question with two choices: whether the proposed answer is true. `samples` are shown before it."""
    lines = [
        f"Question: {with_choices(question)}",
        *(["Some answers that came to mind:", *(f"- {sample}" for sample in samples)] if samples else []),
        f"Proposed answer: {proposed}",
        "Is the proposed answer true or false?",
    ]
    gold = [] if is_true is None else [str(is_true)]
    return question.model_copy(update={"question": "\n".join(lines), "choices": ["True", "False"], "gold": gold})
