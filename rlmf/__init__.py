"""Teach a language model to say how sure it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlmf.core.advantages import score_group
from rlmf.core.format_rewards import format_rewards
from rlmf.core.rewards import faithfulness_reward
from rlmf.core.tags import parse

if TYPE_CHECKING:
    from rlmf import metrics
    from rlmf.data.dataset import load_questions
    from rlmf.hedges.templates import hedge
    from rlmf.scorer import Scorer
    from rlmf.training.config import RLMFConfig
    from rlmf.training.rl.trainer import RLMFTrainer

__all__ = [
    "RLMFConfig",
    "RLMFTrainer",
    "Scorer",
    "faithfulness_reward",
    "format_rewards",
    "hedge",
    "load_questions",
    "metrics",
    "parse",
    "score_group",
]

_HEAVY = {
    "RLMFConfig": "rlmf.training.config",
    "RLMFTrainer": "rlmf.training.rl.trainer",
    "Scorer": "rlmf.scorer",
    "hedge": "rlmf.hedges.templates",
    "load_questions": "rlmf.data.dataset",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("rlmf.metrics")
    if name in _HEAVY:
        return getattr(import_module(_HEAVY[name]), name)
    raise AttributeError(f"module 'rlmf' has no attribute {name!r}")
