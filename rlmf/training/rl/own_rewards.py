"""The rewards and the advantage that a config names as `module:function`."""

import asyncio
import inspect
import math
from collections.abc import Callable
from typing import Any

from transformers import TrainerState

from rlmf.core.advantages import REWARDS, score_group
from rlmf.core.records import Question, Sentence
from rlmf.core.rewards import faithfulness_reward
from rlmf.core.tags import tag
from rlmf.models.profile import Profile
from rlmf.support.own import calling, is_own, own_function
from rlmf.training.settings import TrainSettings


def reward_functions(settings: TrainSettings) -> list[Callable[..., Any]]:
    """Those that `train.reward_funcs` names. This imports their modules."""
    return [own_function("train.reward_funcs", name) for name in settings.reward_funcs or []]


def try_each(settings: TrainSettings, profile: Profile, question: Question) -> None:
    """Call each once, as the trainer would, on two made-up answers to this question."""
    for key in ("reward_form", "z_form"):
        if form := settings.trainer_arguments.get(key):
            with calling(f"train.{key}", form, "It is given two numbers, and returns one."):
                faithfulness_reward(0.8, 0.5, form)
    if is_own(advantage := settings.trainer_arguments.get("advantage")):
        with calling("train.advantage", str(advantage), "It is given the arrays faithfulness, others and z, by name."):
            texts = [tag("Yes.", "0.8"), tag("No.", "0.3")]
            score_group(texts, [[0.5], [0.4]], [True, False], [0.5, 0.7], advantage=str(advantage))
    text = profile.ending(tag("Yes.", profile.number(0.8, 1)), 0.5, 1)
    has_z = advantage != "grpo" or settings.trainer_arguments.get("z_weight") or profile.inline_self_judgment
    row = question.model_dump(exclude={"messages"}) | {f"{name}_reward": 0.5 for name in (*REWARDS, "z")}
    row |= {
        "prompts": profile.messages(question),
        "completions": [{"role": "assistant", "content": text}],
        "completion_ids": [0, 1],
        "sentences": [Sentence("Yes.", 0.8, 0.5)],
        "self_judgment": 0.5 if has_z else None,
    }
    if settings.trainer_arguments.get("anchor"):
        row["anchor"] = [text]
    others = {"trainer_state": TrainerState(max_steps=1)} | dict.fromkeys(("log_extra", "log_metric"), _ignore)
    advice = "It is given lists by name, so take **columns too, and return a finite number or None for each answer."
    for name, reward in zip(settings.reward_funcs or [], reward_functions(settings), strict=True):
        with calling("train.reward_funcs", name, advice):
            given = reward(**{key: [value] * 2 for key, value in row.items()}, **others)
            values = list(asyncio.run(given) if inspect.iscoroutine(given) else given)
            if len(values) != 2 or not all(value is None or math.isfinite(value) for value in values):
                raise ValueError(f"it gave {values!r:.80} for 2 answers")


def _ignore(*arguments: Any, **options: Any) -> None:
    """Stands for the trainer's loggers."""
