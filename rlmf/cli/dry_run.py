"""What `--dry-run` prints: the config as YAML, and below it, as comments, the method and what the stages will cost."""

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence

from rlmf.core.records import Question
from rlmf.data.splits import split_questions
from rlmf.pipeline.config import Config
from rlmf.pipeline.missing import survey
from rlmf.pipeline.runner import Schedule
from rlmf.pipeline.stage import Plan, Stage
from rlmf.pipeline.stages import plan_for
from rlmf.pipeline.stages.train import RlStage
from rlmf.pipeline.steps import with_defaults
from rlmf.support.errors import RLMFError, UserError, first_line
from rlmf.support.terminal import printable
from rlmf.transport.keys import HIDDEN, is_safe_to_show

_OF_THE_METHOD = ("beta", "weights", "advantage", "reward_form", "k", "threshold", "loss_type")
_NO_COUNTS = "The generations cannot be counted until the errors are mended."


def show_dry_run(config: Config, command: str, processes: int, prepare: Callable[[], Schedule]) -> None:
    """If anything is missing, it shows what can be told without that, and then raises one error that lists it all."""
    try:
        schedule = prepare()
    except (RLMFError, OSError) as error:
        found = survey(config, command, processes)
        if not found.missing:
            raise
        errors, lines = [*found.missing, str(error)], [_NO_COUNTS]
        try:
            lines = _from_what_is_there(config, command, processes, found.questions) if found.questions else lines
        except (RLMFError, OSError) as another:
            errors.append(str(another))
        print(_text(_without_unset_keys(config.as_yaml()), config, command, lines))
        raise UserError(_listed(errors)) from error
    stages = f"Stages to run: {', '.join(stage.name for stage in schedule.pending) or 'none'}"
    counts = _generations("Generations, at most", schedule.plan, schedule.pending, processes)
    config = schedule.plan.config
    print(_text(config.as_yaml(), config, command, [stages, *schedule.forecast, *counts]))


def _text(yaml: str, config: Config, command: str, lines: Sequence[str]) -> str:
    method = _method(config) if command in ("run", "train") else []
    comments = [f"# {part}" for line in (*method, *lines) for part in line.splitlines()]
    return printable(yaml + "\n".join(comments))


def _without_unset_keys(yaml: str) -> str:
    """What names no variable may be the key itself."""

    def shown(line: re.Match[str]) -> str:
        is_a_name = line[2] == "null" or line[2] in os.environ or is_safe_to_show(line[2])
        return line[0] if is_a_name else f"{line[1]}'{HIDDEN}'"

    return re.sub(r"^( +api_key_env: )(.*)$", shown, yaml, flags=re.MULTILINE)


def _method(config: Config) -> Iterator[str]:
    """The YAML has only those of the trainer's settings that a config names."""
    if config.train:
        from rlmf.training.config import PROMPT_FIELDS, RLMFConfig

        values = with_defaults(config.train)
        shown_elsewhere = {*_OF_THE_METHOD, *PROMPT_FIELDS, "judge", "chat_template_kwargs"}
        # The arithmetic has the batch, once it is spread over the processes.
        shown_elsewhere |= {"per_device_train_batch_size", "gradient_accumulation_steps"}
        others = [name for name in inspect.get_annotations(RLMFConfig) if name not in shown_elsewhere]
        for title, names in {"The method": _OF_THE_METHOD, "RL's other settings": others}.items():
            yield f"{title}: {', '.join(f'{name}={values[name]}' for name in names)}"


def _generations(title: str, plan: Plan, stages: Sequence[Stage], processes: int) -> list[str]:
    counts = {stage.name: count for stage in stages if (count := stage.count_generations(plan, processes))}
    each = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    return [f"{title}: {each}. In all {sum(counts.values()):,}."] if counts else []


def _from_what_is_there(config: Config, command: str, processes: int, questions: Sequence[Question]) -> list[str]:
    plan = plan_for(config, split_questions(questions, config.data, config.seed), judge="")
    stages = [stage for stage in plan.stages.values() if command in ("run", stage.command)]
    arithmetic = [stage.steps(plan, processes) for stage in stages if isinstance(stage, RlStage)][:1]
    for steps in arithmetic:
        steps.warn_of_another_size(config)
    title = "Generations from the start, on the data that could be read"
    return [*map(str, arithmetic), *_generations(title, plan, stages, processes)]


def _listed(errors: Sequence[str]) -> str:
    """Two checks may meet the same fault, and wait for it differently."""
    distinct: dict[str, str] = {}
    for error in errors:
        distinct.setdefault(first_line(RLMFError(error)), error)
    items = ["- " + textwrap.indent(error, "  ").lstrip() for error in distinct.values()]
    return "\n".join(["This cannot run until these are mended:", *items]) if len(items) > 1 else errors[-1]
