"""Read the text files that define skills, commands and workflows."""

import re
from pathlib import Path
from typing import Any

from kernel_agent.text import decode

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_MAX_BYTES = 1_000_000


def read(file: Path, within: Path | None) -> str:
    """Return a file's text with plain newlines, or raise ValueError with the reason.

    A link may not lead out of `within`, or an untrusted project could send a private key to the
    model.
    """
    real = file.resolve()
    if within is not None and not real.is_relative_to(within.resolve()):
        raise ValueError(f"{file} leads outside {within}")
    if not real.is_file():
        raise ValueError(f"{file} is no file")
    with real.open("rb") as opened:
        data = opened.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{file} is over {_MAX_BYTES:,} bytes")
    decoded = decode(data)
    if decoded.guessed:  # These files hold code and names, which a wrong guess would change.
        raise ValueError(f"{file} is not UTF-8 text. Save it as UTF-8")
    return re.sub(r"\r\n?", "\n", decoded.text)


def split(text: str) -> tuple[dict[str, Any], str]:
    """Split a text into the fields of its YAML front matter and its body."""
    if (found := _FRONT_MATTER.match(text)) is None:
        return {}, text.strip()
    import yaml

    try:
        fields = yaml.load(found[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        # People write `description: Use when: ...`, which is clear but is not valid YAML.
        fields = dict(re.findall(r"^([\w-]+):[ \t]*(.+)$", found[1], re.MULTILINE))
    return fields if isinstance(fields, dict) else {}, text[found.end() :].strip()


def one_line(field: Any) -> str:
    """Return a field of the front matter as one line of text."""
    if isinstance(field, list):  # To YAML, `argument-hint: [file]` is a list.
        return f"[{', '.join(map(one_line, field))}]"
    return " ".join(field.split()) if isinstance(field, str) else ""
