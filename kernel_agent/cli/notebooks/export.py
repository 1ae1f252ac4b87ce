"""`kernel-agent export`: a session as a clean notebook, a report, a page, Markdown or a script."""

import argparse
from pathlib import Path

from kernel_agent.api.reproduce import export_async
from kernel_agent.cli import arguments
from kernel_agent.cli.notebooks import replay
from kernel_agent.cli.printing import (
    show,
)
from kernel_agent.errors import ConfigError
from kernel_agent.export import FORMATS, formats
from kernel_agent.notebook.store import Notebook

_BY_SUFFIX = {suffix: name for name, suffix in formats.SUFFIXES.items()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebook", metavar="NB")
    add("--to", choices=FORMATS, help="default: as OUT's name says, or else clean")
    add("-o", "--output", metavar="OUT", help="default: a new file; - is standard output")
    add("--rewrite", action="store_true", help="let the model rewrite the cells, and check that")
    replay.add_shared(parser)
    arguments.add_model(parser)


def main(args: argparse.Namespace) -> int:
    to = args.to or _BY_SUFFIX.get(Path(args.output or "").suffix, "clean")
    keywords = replay.shared_options(args) | {"rewrite": args.rewrite}
    if args.output != "-":
        return replay.report(
            args, lambda emit: export_async(args.notebook, to=to, on_event=emit, **keywords)
        )
    if to in ("clean", "report") or args.json or args.rewrite:
        raise ConfigError("-o - prints html, markdown or script, with no --json. Name a file.")
    show(formats.convert(Notebook(Path(args.notebook)), to).rstrip("\n"))
    return 0
