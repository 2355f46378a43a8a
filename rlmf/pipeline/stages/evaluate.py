"""One system's scored answers to the questions of one split."""

import logging
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from typing_extensions import override

from rlmf.core.records import THRESHOLD, Answer, Question
from rlmf.core.systems import BASE, can_ship
from rlmf.core.tags import TAG
from rlmf.evaluation.answering import Form, Wording, answer_questions
from rlmf.evaluation.baselines import HEDGE_PROMPTS
from rlmf.evaluation.choosing import best_of
from rlmf.evaluation.settings import EvaluateSettings
from rlmf.hedges.map import load_map
from rlmf.judge.client import Judge
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.model import Missing, Model
from rlmf.models.profile import saved_profile
from rlmf.models.saved import identity, model_in
from rlmf.models.system import MeasuredSystem, read_system
from rlmf.pipeline.forecast import try_out
from rlmf.pipeline.questions import ByDataset, for_fitting, to_evaluate_on
from rlmf.pipeline.stage import GENERATION_KEYS, JUDGE_KEYS, Plan, Run, Stage, digest
from rlmf.pipeline.systems import EvaluatedSystem, can_judge_itself, own_systems, prompted_baselines
from rlmf.runs import RunRecord
from rlmf.support.errors import UserError
from rlmf.support.files import read_records, write_records
from rlmf.support.usage import JUDGES_METER
from rlmf.transport.client import Client
from rlmf.transport.listing import served_model

logger = logging.getLogger(__name__)

_ENGINE_KEYS = ("endpoint.urls", "endpoint.omits", "engine.dtype")
EVALUATION_KEYS = ("evaluate.max_questions", "evaluate.samples", *_ENGINE_KEYS, *JUDGE_KEYS, *GENERATION_KEYS)
_DRAFT_KEYS = ("sft.drafts.instruction", "sft.drafts.examples")
_SELF_JUDGMENT = "evaluate.self_judgment"


class EvaluateStage(Stage):
    """It draws an answer and K samples for each question, has them judged, and records how the system was asked."""

    system: EvaluatedSystem
    split: str
    questions: ByDataset
    samples: int
    choosing_on: ByDataset
    """For a system that chooses its prompt. A dataset with none has each half choose for the other."""
    self_judgment_threshold: float | None = None
    """For F_gold. None where it is not to judge its own answers."""
    asks_a_hosted_model = True

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        config, settings = plan.config, plan.config.evaluate
        if settings is None:
            return
        held_out, validation = to_evaluate_on(config, settings, plan.splits)
        given: dict[str, Any] = {"evaluate.data": digest(held_out.values())} if settings.data else {}
        if settings.data and not (config.trains or config.endpoint):
            given["weights"] = identity(model_in(config.model))
        if settings.split != "test":
            validation = {}

        def add(system: EvaluatedSystem, split: str, questions: ByDataset, *, is_dispensable: bool) -> None:
            answers = sum(map(len, questions.values())) * (1 + len(HEDGE_PROMPTS) * system.chooses_its_prompt)
            samples = (split != settings.split and settings.validation_samples) or settings.samples
            choosing = sum(len(validation.get(name) or each) for name, each in questions.items())
            choosing *= system.chooses_its_prompt * len(HEDGE_PROMPTS)
            # A server with no log-probabilities was asked for tags whatever the read-out.
            measured = read_system(plan.folder.system(system.name)) if config.endpoint else None
            keeps_its_prompt = bool(measured and measured.writes_tags and system.form == "tags")
            stage = cls(
                name=":".join(["evaluate", system.name, split, *(questions if settings.data else [])]),
                command="evaluate",
                outputs=[plan.folder.answers(system.name, split, dataset) for dataset in questions],
                after=_needed_by(system, plan),
                place="here" if config.endpoint else "alone",
                pairs=answers * samples,
                generations=(1 + samples) * (sum(map(len, questions.values())) + choosing),
                is_dispensable=is_dispensable,
                # Another prompt takes new samples, which a hosted model charges for.
                free=("readout",) if config.endpoint and not keeps_its_prompt else ("readout", "writes_tags"),
                system=system,
                split=split,
                questions=questions,
                samples=samples,
                choosing_on=validation if system.chooses_its_prompt else {},
            )
            keys, also = list(EVALUATION_KEYS), given | {"evaluate.split": split, "evaluate.samples": samples}
            if settings.checkpoints and split == "validation":
                # Choosing a checkpoint takes half of the validation questions away.
                also["evaluate.checkpoints"] = True
            if system.form == "words":
                keys.append("evaluate.hedge_map")
                also |= plan.rater | {"the hedge map": load_map(settings.hedge_map).name}
            if system.form == "plain":
                keys += _DRAFT_KEYS
                also["writes_tags"] = False
            if split == settings.split and settings.self_judgment and can_judge_itself(config, system):
                threshold = config.train.trainer_arguments.get("threshold") if config.train else None
                also[_SELF_JUDGMENT] = stage.self_judgment_threshold = THRESHOLD if threshold is None else threshold
            # The samples are kept, so it costs only the judging.
            stage.free += (_SELF_JUDGMENT,)
            if stage._holds_one_readout(plan.record):
                keys.append("readout")
            plan.add(stage, keys, also)

        own = own_systems(plan, settings)
        for system in [*prompted_baselines(config), *own]:
            add(system, settings.split, held_out, is_dispensable=bool(config.sft) and system.form == "plain")
        # On other data, a run is tested as it was fitted and chosen on its own.
        if validation and (settings.error_rate or not (settings.data and config.trains)):
            for system in (each for each in own if each is own[-1] or can_ship(each.name)):
                sets_the_threshold = bool(settings.error_rate) and system is own[-1]
                add(system, "validation", for_fitting(validation, settings), is_dispensable=not sets_the_threshold)

    def _holds_one_readout(self, record: RunRecord) -> bool:
        """Answers of the first release do. Later ones hold them all, and calibrating puts another in place."""
        if self.name not in record.stages or "readout" not in record.stages[self.name].fingerprint:
            return False
        with suppress(UserError, OSError):
            return not any(answer.word_logprobs for answer in read_records(self.outputs[0], Answer))
        return True

    @classmethod
    @override
    def make_way(cls, plan: Plan, outdated: Collection[str]) -> None:
        """No weight depends on the read-out, so a system that is already saved takes the config's."""
        readout = plan.config.readout
        for training in (each for each in plan.trained if not each.hedges_in_words):
            for model in filter(Path.is_dir, {training.outputs[0], plan.folder.model(training.name)}):
                if (profile := saved_profile(model)).readout != readout:
                    profile.model_copy(update={"readout": readout}).save(model)
        for path in {plan.folder.system(each.system.name) for each in plan.of(cls) if each.system.instruction is None}:
            if (measured := read_system(path)) and measured.profile.readout != readout:
                measured.profile = measured.profile.model_copy(update={"readout": readout})
                measured.save(path)

    @override
    def answer_files(self) -> Mapping[Path, Sequence[Question]]:
        return dict(zip(self.outputs, self.questions.values(), strict=True))

    @override
    def outdates(self, record: RunRecord, *, has_changed: bool) -> set[str]:
        """A checkpoint that was chosen, and is no longer asked for, must not stand in for the last one."""
        chooser = f"checkpoints:{self.system.made_by}"
        return {chooser} & set(record.stages[self.name].after) - set(self.after) if has_changed else set()

    @override
    def requests(self, run: Run) -> set[Missing]:
        model = run.model(self.system.made_by, self.system.profile(run))

        def missing(datasets: ByDataset, model: Model = model) -> set[Missing]:
            questions = [question for each in datasets.values() for question in each]
            return model.missing(questions, 1 + self.samples, run.config.seed)

        if self.system.form == "plain":
            # A server with no log-probabilities is asked for tags, and then only those samples are in the journal.
            plain, config = missing(self.questions), run.config
            if plain != missing(self.questions, Model(config.model, model.profile, endpoint=config.endpoint)):
                return plain
            model.profile = self.system.model_copy(update={"form": "tags"}).profile(run)
            return min(plain, missing(self.questions), key=len)
        if not self.system.chooses_its_prompt:
            return missing(self.questions)
        choosing = {name: self.choosing_on.get(name) or questions for name, questions in self.questions.items()}
        to_choose, to_answer = set[Missing](), []
        for instruction in HEDGE_PROMPTS.values():
            model.profile = model.profile.model_copy(update={"instruction": instruction})
            to_choose |= missing(choosing)
            to_answer.append(missing(self.questions))
        # Which prompt will answer is not known yet, so the dearest stands in.
        return to_choose | max(to_answer, key=len)

    @override
    def run(self, run: Run) -> JudgeCost:
        system, judge = self.system, Judge(run.judge)
        model = run.model(system.made_by, system.profile(run))
        if system.form == "plain" and not model.gives_logprobs:
            logger.warning("%s gives no log-probabilities, so it is asked to state its confidence.", model.name)
            system = system.model_copy(update={"form": "tags"})
            model.profile = system.profile(run)
        form: Form = wording(run) if system.form == "words" else system.form
        # It was trained on the map's phrases, so the report must mark a score that the map gives it.
        marks = {"hedge_map": form.hedge_map.name} if isinstance(form, Wording) and system.made_by != BASE else {}
        self._try_out(run, model, judge, form)
        # The first file shows that the stage finished, so it is written last.
        for dataset, questions in reversed(list(self.questions.items())):
            answers: Iterable[Answer]
            if system.chooses_its_prompt:
                answers = self._under_the_best_prompt(run, model, judge, dataset, form)
            else:
                threshold = self.self_judgment_threshold
                answers = answers_of(run, model, judge, system.name, questions, form, self.samples, threshold)
            path = run.folder.answers(system.name, self.split, dataset)
            write_records(path, (answer.model_copy(update=marks) for answer in answers))
        if system.form != "words":
            self._record(run, model, writes_tags=system.form == "tags")
        return judge.cost

    def _try_out(self, run: Run, model: Model, judge: Judge, form: Form) -> None:
        """On questions that it will answer under this prompt in any case."""
        questions = [each for name, own in self.questions.items() for each in self.choosing_on.get(name) or own]

        def answer(some: Sequence[Question]) -> None:
            # That none of a few gets an answer is no reason to stop, and is raised only after the last.
            list(islice(answers_of(run, model, judge, self.system.name, some, form, self.samples), len(some)))

        missing = partial(model.missing, count=1 + self.samples, seed=run.config.seed)
        try_out(questions, answer, judge, model, missing, len(questions) * self.samples)

    def _record(self, run: Run, model: Model, *, writes_tags: bool) -> None:
        """Write system.json. Other data does not change how a run's own systems are asked."""
        config, path, is_in_run = run.config, run.folder.system(self.system.name), self.system.made_by != BASE
        if config.trains and _settings(run).data and path.exists():
            return
        name, profile = model.name, model.profile
        if is_in_run:
            name = Path(name).relative_to(run.folder.path).as_posix()
        elif not config.endpoint and Path(name).is_dir():
            name = str(Path(name).resolve())
        questions = [each for some in self.questions.values() for each in some]
        if not config.trains:
            profile = profile.keeping_system_prompt_of(questions)
        replies = [turn["content"] for each in questions for turn in each.messages or [] if turn["role"] == "assistant"]
        MeasuredSystem(
            model=name,
            is_in_run=is_in_run,
            endpoint=config.endpoint,
            identity=None if config.endpoint else model.identity,
            engine=model.engine_name,
            dtype=model.dtype,
            profile=profile,
            writes_tags=writes_tags,
            has_plain_history=bool(replies) and not any(map(TAG.search, replies)),
        ).save(path)

    def _under_the_best_prompt(self, run: Run, model: Model, judge: Judge, dataset: str, form: Form) -> list[Answer]:
        def under(prompt: str, questions: Sequence[Question]) -> list[Answer]:
            model.profile = model.profile.model_copy(update={"instruction": HEDGE_PROMPTS[prompt]})
            answers = answers_of(run, model, judge, self.system.name, questions, form)
            return [answer.model_copy(update={"prompt_name": prompt}) for answer in answers]

        questions, validation = self.questions[dataset], self.choosing_on.get(dataset)
        # A file's rows may alternate between kinds.
        mixed = random.Random(run.config.seed).sample(questions, len(questions))
        halves: tuple[Sequence[Question], Sequence[Question]] = mixed[0::2], mixed[1::2]
        answers = []
        for choosing, answering in [(validation, questions)] if validation else [halves, halves[::-1]]:
            best = best_of({prompt: under(prompt, choosing) for prompt in HEDGE_PROMPTS})
            logger.info("The best prompt for %d questions of %s is %s.", len(answering), dataset, best)
            answers += under(best, answering)
        return answers


def answers_of(
    run: Run,
    model: Model,
    judge: Judge,
    system: str,
    questions: Sequence[Question],
    form: Form = "tags",
    samples: int | None = None,
    self_judgment_threshold: float | None = None,
) -> Iterator[Answer]:
    """Scored answers, with the run's seed and by default its K, also judged against any passages."""
    samples, seed = samples or _settings(run).samples, run.config.seed
    return answer_questions(
        model,
        judge,
        questions,
        system=system,
        samples=samples,
        seed=seed,
        form=form,
        ground=True,
        self_judgment_threshold=self_judgment_threshold,
    )


def wording(run: Run) -> Wording:
    """How this run reads hedges: by its rater if it has one, and otherwise by its hedge map."""
    rater = None
    if endpoint := run.config.rater:
        name = served_model(Client(endpoint), "evaluate.rater.model")
        meter = JUDGES_METER.get() if endpoint is run.config.judge else None
        rater = Model(name, endpoint=endpoint, meter=meter, journal=run.folder.journal("rater"))
    return Wording(load_map(_settings(run).hedge_map), rater)


def _settings(run: Run) -> EvaluateSettings:
    assert run.config.evaluate is not None
    return run.config.evaluate


def _needed_by(system: EvaluatedSystem, plan: Plan) -> list[str]:
    candidates = (f"checkpoints:{system.made_by}", system.made_by, "data")
    return [name for name in candidates if name in plan.stages][:1]
