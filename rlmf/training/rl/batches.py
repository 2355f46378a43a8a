"""The arithmetic of a step."""

import math
from collections.abc import Mapping
from typing import Any

from rlmf.support.errors import UserError


def check_whole_groups(config: Mapping[str, Any], processes: int) -> None:
    """Refuse a step that ends in the middle of a group, and name the nearest settings that do not."""
    key = "steps_per_generation" if config["steps_per_generation"] else "gradient_accumulation_steps"
    batch, steps, group = config["per_device_train_batch_size"], config[key], config["num_generations"]
    if min(batch, steps) < 1 or group < 2:
        raise UserError(
            f"per_device_train_batch_size is {batch}, {key} is {steps} and num_generations is {group}. "
            "The first two must be at least 1, and a group needs at least 2 completions."
        )
    completions = processes * batch * steps
    if completions % group:
        unit = group // math.gcd(group, processes * batch)
        below = steps // unit * unit
        raise UserError(
            f"A step has {completions} completions ({processes} process{'es' * (processes > 1)} × {batch} × {steps}), "
            f"which is not a whole number of groups of {group}.\n"
            f"Set train.{key} to {f'{below} or ' if below else ''}{below + unit}."
        )
