"""Which evaluation stages a config asks for, and on which questions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rlmf.core.prompt import FORMAT_INSTRUCTION
from rlmf.core.records import Question
from rlmf.data.questions import read_sources
from rlmf.data.sources import is_a_file
from rlmf.data.splits import split_questions
from rlmf.evaluation.baselines import HEDGE_PROMPTS, IN_WORDS
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.evaluation.trained_on import unseen
from rlmf.hedges.map import load_map
from rlmf.metrics.findings import by_dataset
from rlmf.models.saved import identity, is_ours, model_in
from rlmf.pipeline.exams import BestPrompt, ByDataset, Exam, Sweep, for_choosing
from rlmf.pipeline.job import BASE
from rlmf.pipeline.planner import JUDGING, PROFILE, Plan, digest
from rlmf.pipeline.pools import seen_after, seen_before
from rlmf.pipeline.window import within_the_window
from rlmf.support.errors import UserError

_KEYS = ("evaluate.max_questions", "evaluate.samples", "endpoint.urls", *JUDGING, *PROFILE)
_DRAFTING = tuple(f"sft.drafts.{key}" for key in ("instruction", "examples", "temperature", "max_tokens"))


def add_evaluation(plan: Plan, settings: EvaluateSettings, trained: dict[str, str]) -> str:
    """`trained` gives each trained system's stage. The result names the stage that evaluates the main one."""
    config = plan.config
    held_out, validation = _given(plan, settings) if settings.data else _own(plan, settings)
    also: dict[str, Any] = {}
    if settings.data:
        also = {"evaluate.data": digest(held_out.values())}
        if not (config.trains or config.endpoint):
            also["weights"] = identity(model_in(config.model))
    start = ["data"] if "data" in plan.stages else []

    def add(exam: Exam, after: Sequence[str], best: bool = False) -> str:
        work = BestPrompt(exam, validation if exam.split == "test" else {}) if best else exam
        answers = sum(map(len, exam.questions.values())) * (1 + len(HEDGE_PROMPTS) * best)
        name = ":".join(["evaluate", exam.system, exam.split, *(exam.questions if settings.data else [])])
        plan.add(
            name,
            "evaluate",
            work,
            exam.outputs(plan.folder),
            after=after,
            keys=[*_KEYS, *(["evaluate.hedge_map"] if exam.in_words else []), *(_DRAFTING if exam.drafts else [])],
            also=also
            | {"evaluate.split": exam.split}
            # Choosing a checkpoint takes half of the validation questions away.
            | ({"evaluate.checkpoints": True} if settings.checkpoints and exam.split == "validation" else {})
            | (plan.rater | {"the hedge map": load_map(settings.hedge_map).name} if exam.in_words else {}),
            place="here" if config.endpoint else "alone",
            pairs=answers * settings.samples,
            requests=work.requests,
            questions=exam.files(plan.folder),
        )
        return name

    prompts = IN_WORDS | {"best_prompt": HEDGE_PROMPTS["blank"], "numeric": FORMAT_INSTRUCTION}
    is_trained = not (config.trains or config.endpoint) and is_ours(model_in(config.model))
    if is_trained and prompts.keys() & set(config.baselines):
        raise UserError(
            f"The baselines are prompts for an untrained model, and {config.model} is trained. "
            "Run `rlmf evaluate RUN --data FILE`, which has both, or evaluate each model into the same --out."
        )
    # The best prompt comes after the others, whose samples it can use.
    for name in sorted(set(config.baselines) & prompts.keys(), key=list(prompts).index):
        add(Exam(name, BASE, settings.split, held_out, prompts[name], name != "numeric"), start, name == "best_prompt")

    if config.sft:
        # Asked as for the drafts, which is the answering that pre-SFT should preserve.
        add(Exam(BASE, BASE, settings.split, held_out, drafts=config.sft.drafts), start)
    systems = trained if config.sft else {settings.system or BASE: BASE} | trained
    for system, stage in sorted(systems.items(), key=lambda each: each[1] != "fut"):
        after = start if stage == BASE else [stage]
        if settings.checkpoints and stage in ("train", "grpo"):
            after = [_add_sweep(plan, settings, system, stage)]
        exam = Exam(system, stage, settings.split, held_out, in_words=stage == "fut")
        main = add(exam, after)
    if settings.error_rate and settings.split == "test" and validation:
        add(replace(exam, split="validation", questions=validation), after)
    return main


def sweep_name(stage: str) -> str:
    return f"checkpoints:{stage}"


def _add_sweep(plan: Plan, settings: EvaluateSettings, system: str, stage: str) -> str:
    sweep = Sweep(system, stage, for_choosing(plan.splits["validation"], settings.max_questions))
    if not sweep.questions:
        raise UserError("Checkpoints are chosen on validation, and the data leaves no question for it. Add more.")
    pairs = sum(map(len, sweep.questions.values())) * settings.samples
    outputs, also = [plan.folder.path / stage / "best"], {"evaluate.checkpoints": True}
    plan.add(sweep_name(stage), "evaluate", sweep, outputs, after=[stage], keys=_KEYS, also=also, pairs=pairs)
    return sweep_name(stage)


def _own(plan: Plan, settings: EvaluateSettings) -> tuple[ByDataset, ByDataset]:
    """The questions to evaluate on, and validation questions that choose no checkpoint."""
    most, free = settings.max_questions, slice(1, None, 2) if settings.checkpoints else slice(None)
    seen = seen_before(plan.config)
    validation = by_dataset(plan.splits["validation"])
    validation = {name: unseen(questions[free], seen)[:most] for name, questions in validation.items()}
    validation = {name: questions for name, questions in validation.items() if questions}
    test = {name: questions[:most] for name, questions in by_dataset(unseen(plan.splits["test"], seen)).items()}
    return _some(test if settings.split == "test" else validation, settings), validation


def _given(plan: Plan, settings: EvaluateSettings) -> tuple[ByDataset, ByDataset]:
    config = plan.config
    data = config.data.model_copy(update={"source": settings.data})
    own = {str(question.dataset).casefold() for questions in plan.splits.values() for question in questions}
    held_out: list[Question] = []
    validation: list[Question] = []
    seen = seen_after(config, plan.splits.get("train", []))
    for reading, read in read_sources(data):
        questions = within_the_window(config, read)
        for question in questions:
            # The run's own answers must not be overwritten.
            question.dataset = (
                f"{question.dataset}-given" if str(question.dataset).casefold() in own else question.dataset
            )
        if is_a_file(reading.source):
            held_out += unseen(questions, seen)[: None if settings.whole_files else settings.max_questions]
        else:
            splits = split_questions(questions, data, config.seed)
            held_out += unseen(splits[settings.split], seen)[: settings.max_questions]
            validation += unseen(splits["validation"], seen)[: settings.max_questions]
    for question in held_out:
        question.split = settings.split
    return _some(by_dataset(held_out), settings), by_dataset(validation)


def _some(questions: ByDataset, settings: EvaluateSettings) -> ByDataset:
    if not questions:
        raise UserError(f"The data leaves no question for {settings.split}. Add some that the model has not seen.")
    return questions
