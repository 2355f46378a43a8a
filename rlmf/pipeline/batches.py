"""A training step may be cut into other batches, as after running out of memory, and still be the same step."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_BATCH, _ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"
_PER_GENERATION = "steps_per_generation"
RL_BATCH, RL_ACCUMULATION = 2, 32
"""`RLMFConfig`'s defaults, which cannot be read without torch."""


def keys_that_only_cut_a_step(was: Mapping[str, Any], now: Mapping[str, Any], processes: int) -> tuple[str, ...]:
    """Of two fingerprints, the keys whose change leaves every step with the questions that it had."""
    processes, keys = int(os.environ.get("WORLD_SIZE", processes)), ["sft.tokens_per_pass"]
    for section, step_of in {"sft.": _sft_step, "train.": _rl_step}.items():
        both = ({k.removeprefix(section): v for k, v in each.items() if k.startswith(section)} for each in (was, now))
        # The stage's own check names a value that is no count.
        with suppress(TypeError, ValueError, ZeroDivisionError):
            if len({step_of(each, processes) for each in both}) == 1:
                keys += [section + key for key in (_BATCH, _ACCUMULATION, _PER_GENERATION)]
    return tuple(keys)


def memory_advice(stage: str) -> str:
    """What to change when this stage has run out of GPU memory."""
    if stage in ("sft", "sft-first", "fut"):
        own = "Lower sft.tokens_per_pass from its default of 4096"
    elif stage in ("train", "grpo"):
        own = f"Halve train.{_BATCH} and double train.{_ACCUMULATION} (--dry-run shows both)"
    else:
        return "Give the judge less of the GPU, or under vLLM lower engine.gpu_memory_utilization."
    return f"{own}, or give the judge less of the GPU. Training then goes on from its last checkpoint."


def _sft_step(given: Mapping[str, Any], processes: int) -> int:
    """In questions."""
    batches = processes * int(given.get(_ACCUMULATION, 1))
    return batches * int(given.get(_BATCH, math.ceil(given.get("batch_size", 0) / batches)))


def _rl_step(given: Mapping[str, Any], processes: int) -> tuple[int, int]:
    """The completions of a step, and those that are generated at once."""
    batch = processes * int(given.get(_BATCH, RL_BATCH))
    step = batch * int(given.get(_ACCUMULATION, RL_ACCUMULATION))
    if _ACCUMULATION not in given:
        step = given.get("completions_per_step", step)
    return step, batch * int(given[_PER_GENERATION]) if _PER_GENERATION in given else step
