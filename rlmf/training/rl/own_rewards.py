"""The rewards that a config names as `module:function`."""

import asyncio
import inspect
import math
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerState

from rlmf.core.advantages import REWARDS
from rlmf.core.records import Question, Sentence
from rlmf.core.rewards import faithfulness_reward
from rlmf.core.tags import tag
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError, first_line
from rlmf.training.settings import TrainSettings


def reward_functions(settings: TrainSettings) -> list[Callable[..., Any]]:
    try:
        return [pkgutil.resolve_name(name) for name in settings.reward_funcs or []]
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UserError(
            f"train.reward_funcs: {first_line(error)}. Write each as module:function, and put the module beside the "
            "config or on PYTHONPATH."
        ) from error


def try_each(settings: TrainSettings, profile: Profile, question: Question) -> None:
    """Call each once, as the trainer would, on two made-up answers to this question."""
    for key in ("reward_form", "z_form"):
        if form := settings.trainer_arguments.get(key):
            with _trying(f"train.{key}", form, "It is given two numbers, and returns one."):
                faithfulness_reward(0.8, 0.5, form)
    row = question.model_dump(exclude={"messages"}) | {f"{name}_reward": 0.5 for name in REWARDS}
    row |= {
        "prompts": profile.messages(question),
        "completions": [{"role": "assistant", "content": tag("Yes.", "0.8")}],
        "completion_ids": [0, 1],
        "sentences": [Sentence("Yes.", 0.8, 0.5)],
        "self_judgment": None if settings.trainer_arguments.get("advantage") == "grpo" else 0.5,
    }
    if settings.trainer_arguments.get("anchor"):
        row["anchor"] = [tag("Yes.", "0.8")]
    others = {"trainer_state": TrainerState(max_steps=1)} | dict.fromkeys(("log_extra", "log_metric"), _ignore)
    advice = "It is given lists by name, so take **columns too, and return a finite number or None for each answer."
    for name, reward in zip(settings.reward_funcs or [], reward_functions(settings), strict=True):
        with _trying("train.reward_funcs", name, advice):
            given = reward(**{key: [value] * 2 for key, value in row.items()}, **others)
            values = list(asyncio.run(given) if inspect.iscoroutine(given) else given)
            if len(values) != 2 or not all(value is None or math.isfinite(value) for value in values):
                raise ValueError(f"it gave {values!r:.80} for 2 answers")


@contextmanager
def _trying(key: str, name: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UserError(
            f"{key}: {name} failed in a trial ({type(error).__name__}: {first_line(error)}). {advice}"
        ) from error


def _ignore(*arguments: Any, **options: Any) -> None:
    """Stands for the trainer's loggers."""
