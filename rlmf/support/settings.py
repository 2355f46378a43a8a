"""The base of every settings class."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from rlmf.support.errors import suggest


class Settings(BaseModel):
    """A section of a config. It is frozen, and refuses a key that it does not know.

    The first paragraph of the docstring below each field is that key's meaning in docs/configuration.md. After a
    change, run scripts/make_config_reference.py.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config["extra"] == "forbid":
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return values
