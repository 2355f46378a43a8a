"""What `--dry-run` prints: the config as YAML, and below it, as comments, the method and what the stages will cost."""

import inspect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from rlmf.data.splits import split_questions
from rlmf.pipeline.config import Config
from rlmf.pipeline.missing import Survey, survey
from rlmf.pipeline.runner import Schedule
from rlmf.pipeline.stage import PROMPT_KEYS, Plan, Stage
from rlmf.pipeline.stages import plan_for
from rlmf.pipeline.steps import with_defaults
from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.support.terminal import printable

_OF_THE_METHOD = ("beta", "weights", "advantage", "reward_form", "k", "threshold", "loss_type")


def show_dry_run(config: Config, command: str, processes: int, prepare: Callable[[], Schedule]) -> None:
    """If anything is missing, it shows what can be told without that, and then raises one error that lists it all."""
    try:
        schedule = prepare()
    except (RLMFError, OSError) as error:
        found = survey(config, command, processes)
        if not found.missing:
            raise
        _print(config, command, _from_what_is_there(config, command, processes, found))
        raise UserError(_listed([*found.missing, str(error)])) from error
    stages = f"Stages to run: {', '.join(stage.name for stage in schedule.pending) or 'none'}"
    counts = _generations("Generations, at most", schedule.plan, schedule.pending, processes)
    _print(schedule.plan.config, command, [stages, *schedule.forecast, *counts])


def _print(config: Config, command: str, lines: Sequence[str]) -> None:
    method = _method(config) if command in ("run", "train") else []
    comments = [f"# {part}" for line in (*method, *lines) for part in line.splitlines()]
    print(printable(config.as_yaml() + "\n".join(comments)))


def _method(config: Config) -> Iterator[str]:
    """The YAML has only those of the trainer's settings that a config names."""
    if config.train:
        from rlmf.training.config import RLMFConfig

        values = with_defaults(config.train)
        shown_elsewhere = {*_OF_THE_METHOD, *PROMPT_KEYS, "instruction", "judge", "chat_template_kwargs"}
        # The arithmetic has the batch, once it is spread over the processes.
        shown_elsewhere |= {"per_device_train_batch_size", "gradient_accumulation_steps"}
        others = [name for name in inspect.get_annotations(RLMFConfig) if name not in shown_elsewhere]
        for title, names in {"The method": _OF_THE_METHOD, "RL's other settings": others}.items():
            yield f"{title}: {', '.join(f'{name}={values[name]}' for name in names)}"


def _generations(title: str, plan: Plan, stages: Sequence[Stage], processes: int) -> list[str]:
    counts = {stage.name: count for stage in stages if (count := stage.count_generations(plan, processes))}
    each = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    return [f"{title}: {each}. In all {sum(counts.values()):,}."] if counts else []


def _from_what_is_there(config: Config, command: str, processes: int, found: Survey) -> list[str]:
    if found.questions:
        # Whatever stops this is in the list, or shows once the list is mended.
        with suppress(RLMFError, OSError):
            plan = plan_for(config, split_questions(found.questions, config.data, config.seed), judge="")
            stages = [stage for stage in plan.stages.values() if command in ("run", stage.command)]
            return _generations("Generations from the start, on the data that could be read", plan, stages, processes)
    return ["The generations cannot be counted until what is missing is there."]


def _listed(errors: Sequence[str]) -> str:
    """Two checks may meet the same fault, and wait for it differently."""
    distinct: dict[str, str] = {}
    for error in errors:
        distinct.setdefault(first_line(RLMFError(error)), error)
    items = ["- " + textwrap.indent(error, "  ").lstrip() for error in distinct.values()]
    return "\n".join(["This cannot run until these are mended:", *items]) if len(items) > 1 else errors[-1]
