"""RL: RLMF, or whatever the `train` section makes of it."""

import logging
import math
import os
from collections.abc import Collection, Mapping
from typing import Any

from typing_extensions import override

from rlmf.core.records import Question
from rlmf.core.systems import BASE, GRPO, RLMF, SFT
from rlmf.evaluation.trained_on import is_among, trained_on
from rlmf.judge.verdicts import JudgeCost
from rlmf.models.profile import saved_profile
from rlmf.models.saved import model_in
from rlmf.pipeline.checks import check_rollout_server, need, packages_for
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import candidates, rl_question_count
from rlmf.pipeline.stage import (
    GENERATION_KEYS,
    GROWING_KEYS,
    JUDGE_KEYS,
    STEPS_IN_ALL,
    WENT_ON_AFTER,
    Forecast,
    Plan,
    Run,
    TrainingStage,
)
from rlmf.pipeline.stages.start import whole_weights
from rlmf.pipeline.steps import Steps, spread_over
from rlmf.runs import StageRecord
from rlmf.support.errors import UserError
from rlmf.support.files import read_records
from rlmf.training.checkpoints import damage_in, step_of, whole_checkpoints
from rlmf.training.settings import TrainSettings

logger = logging.getLogger(__name__)


class RlStage(TrainingStage):
    """It goes on from its last checkpoint when it was stopped, or is given more steps or questions."""

    changes: dict[str, Any]
    """What a baseline sets otherwise than the `train` section does."""
    steps_made: int = 0
    """Those that it goes on from."""
    has_checkpoints = True

    @classmethod
    @override
    def plan(cls, plan: Plan) -> None:
        if plan.config.train:
            cls.add_to(plan, name="train", command="train", system=trained_system(plan.config.train), changes={})

    @classmethod
    def add_to(cls, plan: Plan, *, name: str, command: str, system: str, changes: dict[str, Any]) -> None:
        """Plan RL in the folder `name`, with `changes` to the `train` section, to be evaluated as `system`."""
        folder = plan.folder.path / name
        stage = cls(
            name=name,
            command=command,
            # A checkpoint's answers may be made while it trains, and so belong to no other stage.
            outputs=[folder / "model", folder, plan.folder.evaluation(system)],
            after=["anchors"] if "anchors" in plan.stages else needed_by_rl(plan.config),
            pairs=0,
            moot=(WENT_ON_AFTER, STEPS_IN_ALL),
            system=system,
            changes=changes,
        )
        plan.add(
            stage, ["train.", *JUDGE_KEYS, *GENERATION_KEYS], {f"train.{key}": value for key, value in changes.items()}
        )
        if (entry := plan.record.stages.get(name)) and plan.keeps_its_questions:
            stage._go_on_from(entry, plan)

    def _go_on_from(self, entry: StageRecord, plan: Plan) -> None:
        """If it was stopped, or is given more steps or questions, and has a checkpoint with all that it has learned."""
        model, changed, was = self.outputs[0], self.changes_since(entry), entry.fingerprint
        made, finished_at = max(map(step_of, whole_checkpoints(model.parent)), default=0), saved_profile(model).step
        if changed:
            has_its_checkpoint = not model.is_dir() or made >= (finished_at or 1)
            is_more = set(changed) <= set(GROWING_KEYS) and _is_no_less(self.fingerprint, was, made)
            self.goes_on = is_more and has_its_checkpoint and not plan.outset.overwrites
        else:
            self.goes_on = entry.state == "started" and model.is_dir()
        self.steps_made = made if self.goes_on else 0
        if (made or finished_at) and (self.goes_on or not changed):
            self.fingerprint |= {key: value for key, value in self._history(was, changed, plan).items() if value}

    def _history(self, was: Mapping[str, Any], changed: Collection[str], plan: Plan) -> dict[str, Any]:
        """Once `max_steps` is reached, new questions add as large a share of it as they are of those that RL takes."""
        went_on_after = was.get(WENT_ON_AFTER, [])
        in_all = None if "train.max_steps" in changed else was.get(STEPS_IN_ALL)
        if changed:
            model, most = self.outputs[0], int(float(self.fingerprint.get("train.max_steps", -1)))
            if "data" in changed and model.is_dir() and 0 < (in_all or most) <= self.steps_made:
                seen, taken = trained_on(str(model)), candidates(plan.config, plan.splits["train"])
                in_all = self.steps_made + math.ceil(most * sum(not is_among(q, seen) for q in taken) / len(taken))
            went_on_after = sorted({*went_on_after, saved_profile(model).step or self.steps_made} - {in_all or most})
        return {WENT_ON_AFTER: went_on_after, STEPS_IN_ALL: in_all}

    def _settings(self, config: Config, processes: int) -> TrainSettings:
        """Own code is looked for from here on, so a command that does no RL imports none."""
        assert config.train is not None
        config.find_own_code()
        in_all = self.fingerprint.get(STEPS_IN_ALL)
        changes = self.changes | ({"max_steps": in_all} if in_all else {})
        return spread_over(processes, config.train.model_copy(update=changes))

    def steps(self, plan: Plan, processes: int) -> Steps:
        """Its arithmetic, which takes no server and no optional package."""
        questions = rl_question_count(plan.config, plan.splits["train"])
        return Steps.rehearse(plan.config, self._settings(plan.config, processes), processes, questions)

    @override
    def count_generations(self, plan: Plan, processes: int) -> int:
        steps = self.steps(plan, processes)
        return steps.generations * max(0, steps.count - self.steps_made) // max(1, steps.count)

    @override
    def count_checkpoints(self, plan: Plan, processes: int) -> int:
        return self.steps(plan, processes).checkpoints

    @override
    def check(self, plan: Plan, processes: int) -> Forecast:
        if "select" in plan.record.stages and not plan.config.select and not self.changes:
            logger.warning(
                "%s holds a selection, which is not used: the config has no select section.", plan.folder.path
            )
        settings, rehearsed = self._settings(plan.config, processes), self.steps(plan, processes)
        _check(rehearsed, settings)
        if settings.trainer_arguments.get("prior_samples") and not plan.config.sft:
            from rlmf.readouts.teacher import Teacher

            Teacher.load(model_in(plan.config.model))
        rehearsed.warn_of_another_size(plan.config)
        arithmetic, steps, pairs = str(rehearsed), rehearsed.count, rehearsed.pairs
        if plan.outset.is_a_dry_run and not self.changes:
            from rlmf.training.rl.own_rewards import try_each

            try_each(settings, plan.config.profile, candidates(plan.config, plan.splits["train"])[0])
        if self.goes_on and self.outputs[0].is_dir():
            self._check_its_checkpoint(processes)
        if not (made := self.steps_made):
            return Forecast(pairs, arithmetic)
        if steps > made:
            return Forecast(pairs * (steps - made) // steps, f"{arithmetic} It goes on after step {made}.")
        if self.changes_since(plan.record.stages[self.name]):
            logger.warning(
                "%s has made its %d steps, so it learns nothing more. Raise train.max_steps to go on.",
                *(self.system, made),
            )
        return Forecast()

    def _check_its_checkpoint(self, processes: int) -> None:
        """Training would fall back on an earlier one, or on the start, and then replace the model."""
        model = self.outputs[0]
        finished_at = saved_profile(model).step or 0
        usable = [each for each in whole_checkpoints(model.parent) if step_of(each) >= finished_at]
        if all(damage_in(each, processes) for each in reversed(usable)):
            last = usable[-1] if usable else model.with_name(f"checkpoint-{finished_at}")
            raise UserError(
                f"Cannot go on from {last}: {damage_in(last, processes) if usable else 'it is gone'}. Restore it, or "
                f"pass {model} as --model, with another --out."
            )

    @override
    def run(self, run: Run) -> JudgeCost | None:
        from rlmf.training.rl.train import train

        config, settings = run.config, self._settings(run.config, int(os.environ.get("WORLD_SIZE", 1)))
        start = run.weights(SFT) if config.sft else whole_weights(config)
        is_anchored = settings.trainer_arguments.get("anchor")
        questions = list(read_records(run.folder.anchors, Question)) if is_anchored else rl_questions(run)
        profile, folder = run.training_profile(), run.folder.path / self.name
        return train(start, questions, settings, profile, run.judge, folder, config.seed)


def trained_system(settings: TrainSettings) -> str:
    """What the report calls the model that these settings train: `rlmf`, `grpo` or the control `shuffled`."""
    if settings.trainer_arguments.get("advantage") == "grpo":
        return GRPO
    return "shuffled" if settings.trainer_arguments.get("shuffle_self_judgments") else RLMF


def start_of_rl(config: Config) -> str:
    """The stage whose model RL starts from, or `BASE`."""
    return SFT if config.sft else BASE


def needed_by_rl(config: Config) -> list[str]:
    """The names of the stages that must have finished first, anchors aside."""
    return [SFT if config.sft else "data", *(["select"] if config.select else [])]


def rl_questions(run: Run) -> list[Question]:
    """The selected questions, or without selection the candidates."""
    if run.config.select:
        return list(read_records(run.folder.selected, Question))
    return candidates(run.config, run.questions("train"))


def _is_no_less(now: Mapping[str, Any], was: Mapping[str, Any], steps_made: int) -> bool:
    """Of two fingerprints. Three epochs are TRL's default."""
    steps, epochs, questions = "train.max_steps", "train.num_train_epochs", "train.max_questions"
    try:
        if float(now.get(steps, -1)) > 0:
            has_room = now[steps] == was.get(steps) or float(now[steps]) >= steps_made
        else:
            has_room = float(was.get(steps, -1)) <= 0 and float(now.get(epochs, 3)) >= float(was.get(epochs, 3))
    except (TypeError, ValueError):
        return False
    return has_room and now.get(questions, 0) >= was.get(questions, 0)


def _check(steps: Steps, settings: TrainSettings) -> None:
    for key, package in packages_for("train", settings):
        need(key, package)
    trainer, processes = steps.trainer, steps.processes
    if steps.questions < steps.groups:
        batch = "per_device_train_batch_size or train.gradient_accumulation_steps"
        size = "completions_per_step" if settings.completions_per_step else batch
        raise UserError(
            f"A training step takes {steps.groups} questions, and there are {steps.questions} to train on. "
            f"Add questions, or lower train.{size}."
        )
    if trainer.use_vllm and trainer.vllm_mode == "colocate" and processes % trainer.vllm_tensor_parallel_size:
        raise UserError(f"train.vllm_tensor_parallel_size must divide the {processes} processes. Set it to 1.")
    check_rollout_server(vars(trainer))
