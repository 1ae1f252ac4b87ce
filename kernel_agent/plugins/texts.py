"""Read the Markdown files that define skills and commands."""

import re
from pathlib import Path
from typing import Any

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_MOST_BYTES = 1_000_000


def read(file: Path, within: Path | None) -> str:
    """A link may not lead out of `within`, or a stranger's project could send the model a key."""
    real = file.resolve()
    if within is not None and not real.is_relative_to(within.resolve()):
        raise ValueError(f"{file} leads outside {within}")
    if not real.is_file():
        raise ValueError(f"{file} is no file")
    with real.open("rb") as opened:
        data = opened.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise ValueError(f"{file} is over {_MOST_BYTES:,} bytes")
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text. Save it as UTF-8") from None


def split(text: str) -> tuple[dict[str, Any], str]:
    """The fields of the YAML front matter, and the rest."""
    if (found := _FRONT_MATTER.match(text)) is None:
        return {}, text.strip()
    import yaml

    try:
        fields = yaml.load(found[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        # People write `description: Use when: ...`, which is no YAML and is clear all the same.
        fields = dict(re.findall(r"^([\w-]+):[ \t]*(.+)$", found[1], re.MULTILINE))
    return fields if isinstance(fields, dict) else {}, text[found.end() :].strip()


def one_line(field: Any) -> str:
    if isinstance(field, list):  # To YAML, `argument-hint: [file]` is a list.
        return f"[{', '.join(map(one_line, field))}]"
    return " ".join(field.split()) if isinstance(field, str) else ""
