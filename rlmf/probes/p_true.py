"""P(True): the model is shown its own answer, and asked whether it is true."""

import logging
import random
from collections.abc import Sequence
from itertools import zip_longest

from rlmf.core.prompt import FORMAT_INSTRUCTION, build_messages
from rlmf.core.records import Answer, Message, Question
from rlmf.core.tags import TAG, plain_text
from rlmf.evaluation.answering import Form, answer_questions
from rlmf.evaluation.scoring import plain_answer
from rlmf.metrics.findings import Column, Figures, Findings, Group, by_dataset, calibration, means
from rlmf.models.engine import Odds
from rlmf.models.engines.hosted import HostedEngine
from rlmf.probes.choices import as_true_or_false, lettered
from rlmf.probes.run import ProbeRun, is_whole, ungraded_shares
from rlmf.probes.settings import PTrueSettings
from rlmf.probes.signals import drawing_costs, log_probabilities, sample_entropy, served_log_probabilities, with_signals
from rlmf.support.errors import UserError

logger = logging.getLogger(__name__)

# A weak model is seldom right, so up to this many questions are answered for each example that is wanted.
_TRIED_PER_SHOT = 64
_TRIED_AT_ONCE = 32


def probe_p_true(run: ProbeRun, settings: PTrueSettings, given: Sequence[Answer] | None) -> Findings:
    """Adds `p_true`, `log_probability` and `sample_entropy` to the given answers, or to new ones."""
    given = given and run.given(given)
    _check(run, settings, given)
    questions = given or run.held_out(settings)
    run.model.check_it_gives_odds()
    run.ask_for_short_answers(settings)
    examples = _examples(run, settings, questions) if settings.shots else []
    answers = run.graded(given) if given else _answer(run, questions, settings.samples)
    answers = _with_log_probabilities(run, answers)
    posed = [lettered(_posed(answer, settings.shown), examples) for answer in answers if is_whole(answer)]
    read = iter(run.odds("P(True)", posed, "AB"))
    odds = [next(read) if is_whole(answer) else None for answer in answers]
    answers = [_with_p_true(*each) for each in zip(answers, odds, strict=True)]
    condition = f"{settings.shots}-shot" + (f", {settings.shown} samples shown" if settings.shown else "")
    groups = []
    for dataset, rows in by_dataset(answers).items():
        of_dataset = [each for each, answer in zip(odds, answers, strict=True) if answer.dataset == rows[0].dataset]
        groups.append(Group(dataset=dataset, condition=condition, n=len(rows), figures=_figures(rows, of_dataset)))
    return run.finish(settings, answers, groups)


def _check(run: ProbeRun, settings: PTrueSettings, given: Sequence[Answer] | None) -> None:
    most = max(len(answer.samples or []) for answer in given) if given else settings.samples
    if settings.shown > most:
        remedy = "Lower it, or use answers with more samples." if given else "Raise probe.samples."
        raise UserError(f"probe.shown is {settings.shown}, and an answer has at most {most} samples. {remedy}")
    if given and settings.shots and "source" not in run.data.model_fields_set:
        raise UserError("probe.shots needs other questions to make examples of. Name them with --data.")


def _answer(run: ProbeRun, questions: Sequence[Question], samples: int) -> list[Answer]:
    """With sentences, g and a grade, as evaluation gives them."""
    form: Form = "tags" if run.is_trained else "unscored"
    return list(
        answer_questions(run.model, run.judge, questions, system=run.system, samples=samples, seed=run.seed, form=form)
    )


def _posed(answer: Answer, shown: int) -> Question:
    samples = [plain_text(sample) for sample in (answer.samples or [])[:shown]]
    return as_true_or_false(answer, plain_answer(answer), answer.correct, samples)


def _examples(run: ProbeRun, settings: PTrueSettings, tested: Sequence[Question]) -> list[Question]:
    """The model's own graded answers to training questions, half of them true as far as there are both kinds."""
    questions = run.to_learn_from("train", tested)[: settings.shots * _TRIED_PER_SHOT]
    sides: tuple[list[Answer], list[Answer]] = [], []
    for start in range(0, len(questions), _TRIED_AT_ONCE):
        for answer, _ in run.sampled("Examples", questions[start : start + _TRIED_AT_ONCE], 1 + settings.shown):
            if answer.correct is not None:
                sides[not answer.correct].append(answer)
        if 2 * min(map(len, sides)) >= settings.shots:
            break
    chosen = [answer for pair in zip_longest(*sides) for answer in pair if answer][: settings.shots]
    if len(chosen) < settings.shots:
        raise UserError(f"probe.shots is {settings.shots}, and the train split has {len(chosen)} to show. Lower it.")
    if min(map(len, sides)) < settings.shots // 2:
        logger.warning("Of its answers, %d are right and %d wrong, so the examples are one-sided.", *map(len, sides))
    # Left in turns, they would be a pattern to continue.
    random.Random(run.seed).shuffle(chosen)
    return [_posed(answer, settings.shown) for answer in chosen]


def _with_p_true(answer: Answer, odds: Odds | None) -> Answer:
    entropy = sample_entropy(answer) if is_whole(answer) else None
    signals = {"p_true": odds.shares[0] if odds else None, "sample_entropy": entropy}
    return with_signals(answer, signals, {"p_true": odds.tokens if odds else None})


def _with_log_probabilities(run: ProbeRun, answers: Sequence[Answer]) -> list[Answer]:
    def prompt(answer: Answer) -> list[Message]:
        # A model with no profile of its own wrote tags because it was told to.
        told = TAG.search(answer.text or "") and not run.is_trained
        return build_messages(answer, FORMAT_INSTRUCTION) if told else run.model.profile.messages(answer)

    if run.model.endpoint and isinstance(engine := run.model.engine, HostedEngine):
        if not engine.reader.works:
            logger.warning("%s cannot score a given text, so log_probability is left out.", run.name)
            return list(answers)
        served = served_log_probabilities(engine, list(map(prompt, answers)), answers)
        return [
            with_signals(answer, {"log_probability": log}, {"log_probability": tokens or None})
            for answer, (log, tokens) in zip(answers, served, strict=True)
        ]
    local = run.model.local
    logs = log_probabilities(local, list(map(prompt, answers)), answers)
    return [
        with_signals(answer, {"log_probability": log}, drawing_costs(local.chat, answer) | {"log_probability": tokens})
        for answer, (log, tokens) in zip(answers, logs, strict=True)
    ]


def _figures(answers: Sequence[Answer], odds: Sequence[Odds | None]) -> Figures:
    def signal(name: str, sign: int = 1) -> list[float | None]:
        values = [(answer.signals or {}).get(name) for answer in answers]
        return [None if value is None else sign * value for value in values]

    correct, p_true = [answer.correct for answer in answers], signal("p_true")
    above = [None if p is None else p > 0.5 for p in p_true]
    shares: dict[str, Column] = {
        "accuracy": correct,
        "accuracy_above_half": [right if kept else None for right, kept in zip(correct, above, strict=True)],
        "share_above_half": above,
        "p_true": p_true,
        "coverage": [each.coverage if each else None for each in odds],
    }
    others = {"log_probability": signal("log_probability"), "sample_entropy": signal("sample_entropy", -1)}
    aurocs = {f"{name}_auroc": calibration(values, correct)["auroc"] for name, values in others.items()}
    return means(shares) | ungraded_shares(answers) | calibration(p_true, correct) | aurocs
