"""The base of every table in the settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A table of settings. It refuses unknown keys, so that a misspelt one is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)
