"""What an RL run shows of itself: a file of metrics, alarms, a line for each step, and W&B."""

import json
import logging
import math
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm
from transformers import TrainerCallback, TrainerState
from typing_extensions import override

from rlmf.support.files import write_text
from rlmf.training.config import RLMFConfig
from rlmf.training.rl.alarms import alarms, why_nothing_is_learned, why_z_is_empty

logger = logging.getLogger(__name__)

METRICS_FORMAT = 1
_SHOWN = {
    "reward": "reward",
    "rewards/strict/mean": "strict",
    "rewards/soft/mean": "soft",
    "rewards/correctness_calibration/mean": "correct",
    "rewards/faithfulness/mean": "faithful",
    "rewards/z/mean": "Z reward",
    "rlmf/expressed": "c",
    "rlmf/intrinsic": "g",
    "rlmf/gap": "gap",
    "rlmf/correlation": "r(c,g)",
    "rlmf/z": "Z",
    "rlmf/self_judgment_rank_pooled": "r(F_pred,F_gold)",
    "rlmf/self_judgment_rank_within_pooled": "within groups",
    "rlmf/readable": "readable",
    "judge/seconds": "judge s",
}


class MetricsFile(TrainerCallback):
    """metrics.jsonl, a line for each logged step. A resumed run starts it from what its checkpoint holds."""

    @override
    def on_train_begin(self, args: RLMFConfig, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._path = Path(args.output_dir, "metrics.jsonl")
        if state.is_world_process_zero:
            write_text(self._path, "".join(_line(logs) for logs in state.log_history if "reward" in logs))

    @override
    def on_log(self, args: RLMFConfig, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero and "reward" in kwargs["logs"]:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_line(state.log_history[-1]))


class Alarms(TrainerCallback):
    """Adds the alarms that hold to each step's log. Every process logs the same figures, so all stop together."""

    def __init__(self) -> None:
        self.fired: dict[str, str] = {}
        self.stopped_because: str | None = None

    @override
    def on_train_begin(self, args: RLMFConfig, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self.stopped_because = None

    @override
    def on_log(self, args: RLMFConfig, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if args.alarms == "off" or "reward" not in kwargs["logs"]:
            return
        holding = alarms(state.log_history, args.alarm_window)
        is_a_control = not args.uses_z or args.shuffle_self_judgments
        if not is_a_control and (why := why_z_is_empty(state.log_history, args.alarm_window)):
            holding["self_judgment"] = why
        if holding:
            # The history is saved with each checkpoint, and is not what loggers such as W&B are given.
            state.log_history[-1] = {**state.log_history[-1], "alarms": cast(Any, holding)}
        for name, message in holding.items():
            if name not in self.fired and state.is_world_process_zero:
                logger.warning("Alarm at step %d, %s: %s", state.global_step, name, message)
        self.fired |= holding
        if args.alarms == "auto" and state.global_step < state.max_steps:
            self.stopped_because = why_nothing_is_learned(state.log_history, args.alarm_window)
        if self.stopped_because or (holding and args.alarms == "stop"):
            control.should_save = control.should_training_stop = True


class StepLines(TrainerCallback):
    """A line on the terminal for each logged step, with every reward and the chief metrics."""

    @override
    def on_log(self, args: RLMFConfig, state: TrainerState, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if state.is_world_process_zero and "reward" in logs:
            own = {key: key.split("/")[1] for key in logs if key.startswith("rewards/") and key.endswith("/mean")}
            names = _SHOWN | {key: name for key, name in own.items() if key not in _SHOWN}
            values = [f"{name} {logs[key]:.2f}" for key, name in names.items() if logs.get(key) is not None]
            tqdm.write(f"Step {state.global_step}: {', '.join(values)}", file=sys.stderr)


@contextmanager
def one_wandb_run(config: RLMFConfig) -> Iterator[None]:
    """Every attempt at this folder logs to the same W&B run, if W&B is asked for."""
    if "wandb" not in (config.report_to or []) or config.process_index:
        yield
        return
    import wandb

    path = Path(config.output_dir, "wandb-id.txt")
    if not path.exists():
        write_text(path, os.environ.get("WANDB_RUN_ID", uuid.uuid4().hex[:12]))
    os.environ |= {"WANDB_RUN_ID": path.read_text().strip(), "WANDB_RESUME": "allow"}
    os.environ.setdefault("WANDB_DIR", config.output_dir)
    os.environ.setdefault("WANDB_PROJECT", "rlmf")
    failed = True
    try:
        yield
        failed = False
    finally:
        wandb.finish(exit_code=int(failed))


def _line(logs: Mapping[str, Any]) -> str:
    known = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in logs.items()}
    return json.dumps({"format": METRICS_FORMAT, **known}) + "\n"
