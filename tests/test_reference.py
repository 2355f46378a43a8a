"""Every key and flag is explained, and the page of keys is the one that the settings classes give."""

import dataclasses
from typing import Literal

import pytest
from typer.main import get_command

from rlmf import RLMFConfig
from rlmf.cli.main import app
from rlmf.models.profile import Sampling
from rlmf.training.settings import SelectSettings
from scripts.make_config_reference import PAGE, Reference, keys_of, method_keys, page


def test_the_page_of_keys_is_up_to_date():
    written = PAGE.read_text("utf-8")
    assert written == page(written), "Run python scripts/make_config_reference.py."


def test_a_key_with_no_meaning_is_refused():
    class Unexplained(Sampling):
        typical_p: float = 1.0

    @dataclasses.dataclass
    class WithAnotherField(RLMFConfig):
        __doc__ = RLMFConfig.__doc__
        bonus: float = 0.0

    with pytest.raises(ValueError, match=r"Unexplained\.typical_p has no meaning"):
        keys_of(Unexplained)
    with pytest.raises(ValueError, match=r"WithAnotherField\.bonus has no meaning"):
        method_keys(WithAnotherField)


def test_a_section_that_recurs_is_listed_once_with_its_own_defaults():
    class Fewer(SelectSettings):
        samples: int = 4
        order: Literal["up", "down"] = "up"
        """The direction.

        A reason.
        """

    reference = Reference()
    assert "`samples` | `20` |" in reference.section("first", "", keys_of(SelectSettings))
    assert reference.section("second", "", keys_of(Fewer)).splitlines()[2:] == [
        "It takes the keys of `first`, with `samples: 4`.",
        "",
        "Key | Default | Meaning",
        "-|-|-",
        "`order` | `up` | The direction. Values: `up`, `down`.",
    ]


def test_every_command_and_flag_has_help():
    def unexplained(command, path):
        yield from [path] * (not command.help)
        yield from (f"{path} {each.name}" for each in command.params if not each.help)
        for name, below in getattr(command, "commands", {}).items():
            yield from unexplained(below, f"{path} {name}")

    assert list(unexplained(get_command(app), "rlmf")) == []
