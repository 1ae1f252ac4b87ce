"""A notebook as a web page, as Markdown or as a script. Nothing in it is run."""

import importlib
from pathlib import Path

from kernel_agent.errors import ConfigError
from kernel_agent.notebook import files
from kernel_agent.notebook.store import Notebook

SUFFIXES = {"html": ".html", "markdown": ".md", "script": ".py"}


def convert(notebook: Notebook, to: str) -> str:
    """The whole export as one text, images included."""
    if to not in SUFFIXES:
        raise ConfigError(f"There is no format `{to}`. Choose one of {', '.join(SUFFIXES)}.")
    return str(importlib.import_module(f"{__name__}.{to}").render(notebook))


def write(notebook: Notebook, to: str, path: Path) -> None:
    """Export to a file. Markdown's images go beside it, since GitHub shows no inline ones."""
    if path.resolve() == notebook.path:
        raise ConfigError(f"{path} is the notebook itself. Choose another name for the export.")
    images: dict[str, bytes] = {}
    if to == "markdown":
        from kernel_agent.export.formats.markdown import with_files

        text, images = with_files(notebook, f"{path.stem}_files")
    else:
        text = convert(notebook, to)
    try:
        for name, data in {**images, path.name: text.encode(errors="replace")}.items():
            target = path.parent / name
            target.parent.mkdir(parents=True, exist_ok=True)
            files.replace(target, data)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place."
        ) from None
