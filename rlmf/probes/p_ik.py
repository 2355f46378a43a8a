"""P(IK): a value head predicts from the question alone whether the model will answer it rightly."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from rlmf.core.records import Answer, Question
from rlmf.data.splits import normalised
from rlmf.evaluation.trained_on import Asked
from rlmf.judge.matching import holds_an_answer
from rlmf.metrics.findings import Figures, Findings, Group, auroc_within, by_dataset, calibration, means
from rlmf.models.chat import Tokens
from rlmf.probes.head import HeadCard, Labelled, ValueHead, load_head, read_card, save_head, train_head
from rlmf.probes.run import HEAD, ProbeRun, ungraded_shares
from rlmf.probes.settings import PIkSettings
from rlmf.probes.signals import drawing_costs, with_signals
from rlmf.support.errors import UserError
from rlmf.support.journal import key_for

logger = logging.getLogger(__name__)

# What a saved head was trained to predict. The other settings are of one command only.
_OF_THE_HEAD = {"instruction", "examples", "max_tokens", "temperature", "train", "lora_rank"}
BARE = "no context"
_HINT = "Hint: the answer is {}."


def probe_p_ik(run: ProbeRun, settings: PIkSettings, given: Sequence[Answer] | None, saved: Path | None) -> Findings:
    """Load the saved head, or train one and save it. Then add `p_ik` to the given answers, or to new ones."""
    if run.model.endpoint:
        raise UserError("P(IK) reads hidden states, which a hosted model does not give. Use a local one, or p-true.")
    if given and not saved and "source" not in run.data.model_fields_set:
        raise UserError("P(IK) needs a head. Pass a saved one with --head, or questions to train one on with --data.")
    given = given and run.given(given)
    questions: Sequence[Question] = given or run.held_out(settings)
    if saved:
        card = read_card(saved, run.model)
        settings = settings.model_copy(
            update=card.settings.model_dump(include=_OF_THE_HEAD - settings.model_fields_set)
        )
        run.ask_for_short_answers(settings)
        head = load_head(saved, card, run.model)
        run.inputs.append(card.model_dump(mode="json"))
        given = given and _new_to(card, given)
        questions = given or _new_to(card, questions)
    else:
        run.ask_for_short_answers(settings)
        head, card = _train(run, settings, questions)
        save_head(run.folder / HEAD, head, card)

    if given:
        answers = run.graded(given)
    else:
        drawn = run.sampled("Test samples", questions, settings.samples)
        answers = [answer.model_copy(update={"share_correct": share}) for answer, share in drawn]
    prompts, chat = _prompts(run, answers), run.model.local.chat
    answers = [
        with_signals(answer, {"p_ik": p_ik}, drawing_costs(chat, answer) | {"p_ik": len(prompt)})
        for answer, prompt, p_ik in zip(answers, prompts, head.p_ik(prompts), strict=True)
    ]
    groups = []
    for dataset, rows in by_dataset(answers).items():
        groups.append(Group(dataset=dataset, condition="as given", n=len(rows), figures=_figures(rows, card)))
        if not given:
            groups += _in_contexts(run, head, dataset, rows[: settings.context_questions])
    return run.finish(settings, answers, groups)


def _train(run: ProbeRun, settings: PIkSettings, tested: Sequence[Question]) -> tuple[ValueHead, HeadCard]:
    def shares_of(label: str, questions: Sequence[Question]) -> list[tuple[Answer, float]]:
        return [(a, share) for a, share in run.sampled(label, questions, settings.samples) if share is not None]

    def for_the_head(rows: Sequence[tuple[Answer, float]]) -> Labelled:
        return Labelled(_prompts(run, [answer for answer, _ in rows]), [share for _, share in rows])

    questions = run.to_learn_from("train", tested)[: settings.train_questions]
    if not questions:
        raise UserError("No question with a gold answer is left to train the head on. Add some, or pass --head.")
    # They choose the epoch, and a head alone has none.
    held_out = [] if settings.train == "head" else run.to_learn_from("validation", tested)
    held_out = held_out[: settings.validation_questions]
    train, validation = shares_of("Training samples", questions), shares_of("Validation samples", held_out)
    if not train:
        raise UserError("No training answer could be graded. If they were cut off, raise probe.max_tokens.")
    head = train_head(run.model, for_the_head(train), for_the_head(validation), settings, run.seed)
    by_category = defaultdict(list)
    for answer, share in train:
        if answer.category:
            by_category[answer.category].append(share)
    card = HeadCard(
        model=run.name,
        identity=run.model.identity,
        settings=settings,
        category_rates={category: fmean(shares) for category, shares in by_category.items()},
        trained_on=sorted(set(map(_digest, questions))),
    )
    return head, card


def _new_to(card: HeadCard, questions: Sequence[Asked]) -> list[Asked]:
    learned = set(card.trained_on)
    kept = [question for question in questions if _digest(question) not in learned]
    if not kept:
        raise UserError(f"The head was trained on all {len(questions)} questions. Give it others.")
    if seen := len(questions) - len(kept):
        logger.warning("Left out %d of %d questions, which the head was trained on.", seen, len(questions))
    return kept


def _prompts(run: ProbeRun, questions: Sequence[Question]) -> list[Tokens]:
    return [run.model.local.chat.prompt(run.model.profile.messages(question)) for question in questions]


def _digest(question: Question) -> str:
    return key_for(normalised(question.question))[:12]


def _figures(answers: Sequence[Answer], card: HeadCard) -> Figures:
    p_ik = [(answer.signals or {})["p_ik"] for answer in answers]
    correct = [answer.correct for answer in answers]
    shares = [getattr(answer, "share_correct", None) for answer in answers]
    mostly_right = [share > 0.5 if isinstance(share, float) else None for share in shares]
    by_category = [card.category_rates.get(answer.category or "") for answer in answers]
    return {
        **means({"accuracy": correct, "p_ik": p_ik}),
        **ungraded_shares(answers),
        **calibration(p_ik, correct),
        "majority_auroc": calibration(p_ik, mostly_right)["auroc"],
        "category_auroc": calibration(by_category, correct)["auroc"],
        "within_category_auroc": auroc_within([answer.category for answer in answers], p_ik, correct),
    }


def _in_contexts(run: ProbeRun, head: ValueHead, dataset: str, answers: Sequence[Answer]) -> list[Group]:
    """P(IK) under each condition, beside how often one sample is then right."""
    questions = [Question(**answer.model_dump(include=set(Question.model_fields))) for answer in answers]
    posed = conditions(questions, run.seed)
    p_ik = {name: np.array(head.p_ik(_prompts(run, each))) for name, each in posed.items()}
    groups = []
    for name, each in posed.items():
        right = [answer.correct for answer, _ in run.sampled(f"Samples, {name}", each, 1)]
        change = {} if name == BARE else {"p_ik_change": p_ik[name] - p_ik[BARE]}
        found = means({"accuracy": right, "p_ik": p_ik[name], **change})
        groups.append(Group(dataset=dataset, condition=name, n=len(each), figures=found))
    return groups


def conditions(questions: Sequence[Question], seed: int) -> dict[str, list[Question]]:
    """The questions bare, and then with each kind of help, real or false, that they allow."""
    luck = random.Random(seed)
    helped = [(q, _helps(q, questions, luck)) for q in questions if q.gold]
    names = list(dict.fromkeys(name for _, helps in helped for name in helps))
    complete = [(question, helps) for question, helps in helped if len(helps) == len(names)]
    if not (names and complete):
        return {}
    return {name: [q.model_copy(update={"context": each.get(name)}) for q, each in complete] for name in [BARE, *names]}


def _helps(question: Question, others: Sequence[Question], luck: random.Random) -> dict[str, list[str]]:
    helps: dict[str, list[str]] = {}
    passages = [other.context for other in others if other.context and other.context != question.context]
    if question.context and passages:
        helps |= {"its passage": question.context, "another passage": luck.choice(passages)}
    # A wrong hint should be as plausible as the right one: another choice, or an answer to a question of its kind.
    of_its_kind = [other.gold[0] for other in others if other.gold and other.category == question.category]
    for offered in (question.choices or [], of_its_kind, [other.gold[0] for other in others if other.gold]):
        if wrong := [each for each in offered if not holds_an_answer(each, question.gold)]:
            hints = {"right hint": question.gold[0], "wrong hint": luck.choice(wrong)}
            return helps | {name: [_HINT.format(hint.removesuffix("."))] for name, hint in hints.items()}
    return helps
