"""Describe the columns or keys of a data file, without its values."""

from __future__ import annotations

import csv
import json
import os
import re
from typing import Any

SUFFIXES = (".csv", ".tsv", ".json")
_MAX_JSON_CHARACTERS = 200_000
_MAX_DESCRIPTION = 400
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MISSING = ("", "na", "n/a", "nan", "null")


def layout(path: str) -> str:
    """Describe a file in a phrase that follows its name, or return nothing if unsure."""
    try:
        if not os.path.isfile(path) or os.path.islink(path):
            return ""
        with open(path, encoding="utf-8-sig", newline="") as file:
            text = file.read(_MAX_JSON_CHARACTERS if path.lower().endswith(".json") else 8_000)
        description = _records(text) if path.lower().endswith(".json") else _table(text)
    except (OSError, ValueError, RecursionError, csv.Error):
        return ""
    if len(description) > _MAX_DESCRIPTION:
        return f"{description[:_MAX_DESCRIPTION]}..."
    return description


def _table(text: str) -> str:
    """Describe the header and column types of a CSV or TSV file."""
    lines = text.splitlines()[:20]
    separator = max(",;\t|", key=lines[0].count) if lines else ","
    names, *rows = list(csv.reader(lines, delimiter=separator)) or [[]]
    rows = [row for row in rows if len(row) == len(names)]
    if not rows or any(_kind([name]) not in ("text", "empty") for name in names):
        return ""  # The first line may be data, or a title.
    columns = (f"{name!r} ({_kind(values)})" for name, values in zip(names, zip(*rows)))
    separated = "" if separator == "," else f", separated by {separator!r}"
    return f"has a header row{separated}: {', '.join(columns)}"


def _kind(values: Any) -> str:
    """Name the type of a column's values."""
    given = [value.strip() for value in values if value.strip().lower() not in _MISSING]
    non_numbers = [value for value in given if not _NUMBER.fullmatch(value)]
    if not non_numbers:
        return "number" if given else "empty"
    if all(re.fullmatch(r"[\W\d]*\d\W*", value) for value in non_numbers):  # Money, or a date.
        return f"text shaped like {re.sub(r'[0-9]', '9', max(non_numbers, key=len))}"
    return "text"


def _records(text: str) -> str:
    """Describe a JSON array. Other JSON files are mostly settings, and are skipped."""
    found = json.loads(text) if text.lstrip().startswith("[") else None
    return f"is shaped like {_shape(found)}" if found else ""


def _shape(value: Any, depth: int = 0) -> str:
    if isinstance(value, list):
        return f"[{_shape(value[0], depth + 1)}, ...]" if value else "[]"
    if isinstance(value, dict):
        if depth > 5 or len(value) > 20:  # So many keys are data themselves.
            return "{...}"
        return "{" + ", ".join(f"{k!r}: {_shape(v, depth + 1)}" for k, v in value.items()) + "}"
    return "None" if value is None else type(value).__name__
