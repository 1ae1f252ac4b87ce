"""The base of every table in the settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Section(BaseModel):
    """A table of settings. It refuses unknown keys, so that a misspelt one is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


def optional_table() -> Any:
    """The field for a table that may be left out, and then has its defaults.

    With the table's class as the factory, each launch would build a validator for every class.
    """
    return Field(default_factory=dict, validate_default=True)
