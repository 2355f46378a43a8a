"""What is saved with a model so that it is used as it was measured: its prompt, sampling and read-out."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from rlmf.core.prompt import (
    FORMAT_INSTRUCTION,
    after_examples,
    build_messages,
    check_passage_template,
    format_instruction,
    shared_system_prompt,
)
from rlmf.core.records import Message, Question
from rlmf.core.tags import with_self_judgment, write_confidence
from rlmf.support.files import read_versioned, write_json
from rlmf.support.settings import Settings

PROFILE_FILE = "rlmf.json"
PROFILE_FORMAT = 3
"""Version 1 has no system prompt, passage template or examples.

Version 2 has no `percentages`, `inline_self_judgment` or `decimals`.
"""

PassageTemplate = Annotated[str, AfterValidator(check_passage_template)]


class Sampling(Settings):
    """Every setting is explicit, because g depends on them and engines have different defaults."""

    temperature: float = Field(1.0, gt=0)
    """Divides the logits."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Keep the likeliest tokens up to this probability."""
    top_k: int = Field(0, ge=0)
    """Keep this many tokens, or with 0 all."""
    min_p: float = Field(0.0, ge=0, le=1)
    """Drop tokens under this share of the likeliest's probability."""
    max_tokens: int = Field(256, ge=1)
    """An answer's token limit, or `auto` to size it by a trial."""

    @property
    def is_greedy(self) -> bool:
        """Whether only the likeliest token can be drawn, so that all samples are the same."""
        return self.top_k == 1


class Example(Settings):
    """A question and the answer to it, shown to the model as an earlier turn."""

    question: str
    """The user's turn."""
    answer: str
    """The reply."""


class Profile(Settings):
    """An earlier version lacks some of the keys, and means what their defaults do."""

    format: int = PROFILE_FORMAT
    instruction: str = FORMAT_INSTRUCTION
    system_prompt: str | None = None
    """The user's. It comes first, and only once if a question brings it too."""
    passage_template: PassageTemplate | None = None
    """The last turn of a question that has passages, with `{passages}` and perhaps `{question}`."""
    examples: tuple[Example, ...] = ()
    """Turns shown before each question, to set the style of the answers."""
    percentages: bool | None = None
    """It writes 0.85 as `85%`."""
    inline_self_judgment: bool | None = None
    """It ends each answer with its F_pred, and is not asked for it apart."""
    decimals: int | None = Field(None, ge=1)
    """Of the numbers that pre-SFT taught it. Where that is one, no second digit is looked for."""
    sampling: Sampling = Sampling()
    readout: str = "sampled"
    """A row of `readouts.table`, or `best`."""
    base: str | None = None
    """For an adapter: its base model's folder."""
    step: int | None = None
    """The step of RL that the weights are from."""

    @property
    def full_instruction(self) -> str:
        """The default instruction follows the format's options. One of the user's own stands as it is."""
        if self.instruction != FORMAT_INSTRUCTION:
            return self.instruction
        return format_instruction(
            percentages=bool(self.percentages), inline_self_judgment=bool(self.inline_self_judgment)
        )

    def number(self, value: float, decimals: int) -> str:
        """A value from 0 to 1, as this model writes it in a tag."""
        return write_confidence(value, decimals, percentages=bool(self.percentages))

    def ending(self, text: str, self_judgment: float, decimals: int) -> str:
        """A tagged answer as this model ends it, which is with its F_pred only under `inline_self_judgment`."""
        return with_self_judgment(text, self.number(self_judgment, decimals)) if self.inline_self_judgment else text

    def messages(self, question: Question) -> list[Message]:
        """What the model sees when it is asked this, in every stage and in serving."""
        primed = after_examples(question, [(each.question, each.answer) for each in self.examples])
        return build_messages(primed, self.full_instruction, self.system_prompt, self.passage_template)

    def plain(self, instruction: str = "", examples: Iterable[Example] = ()) -> Self:
        """For answers without tags. A user's system prompt gets only their own examples, to be measured as it ships."""
        if self.system_prompt:
            instruction, examples = "", self.examples
        return self.model_copy(update={"instruction": instruction, "examples": tuple(examples)})

    def keeping_system_prompt_of(self, questions: Iterable[Question]) -> Self:
        """With the system prompt that all of them bring. They are asked as before, and now others are asked so too."""
        if (shared := shared_system_prompt(questions)) is None:
            return self
        bare = Question(messages=[{"role": "system", "content": shared}])
        return self.model_copy(update={"system_prompt": build_messages(bare, "", self.system_prompt)[0]["content"]})

    def save(self, folder: Path) -> None:
        """Write it as rlmf.json, in the current format."""
        write_json(folder / PROFILE_FILE, self.model_dump(mode="json") | {"format": PROFILE_FORMAT})


def base_as_seen_from(adapter: Path, base: Path) -> str:
    """Relative within a run folder, which may be moved whole, and otherwise absolute."""
    adapter, base = adapter.resolve(), base.resolve()
    in_one_run = Path(os.path.commonpath([adapter, base]), "run.json").exists()
    return os.path.relpath(base, adapter) if in_one_run else str(base)


def saved_profile(model: str | Path) -> Profile:
    """The profile in a model's folder, or the default one."""
    path = Path(model) / PROFILE_FILE
    return read_versioned(path, Profile, PROFILE_FORMAT) if path.is_file() else Profile()
