"""`kernel-agent fork`: branch a session into a new notebook."""

import argparse
from pathlib import Path

from kernel_agent.cli.printing import (
    show,
)
from kernel_agent.features import catalog
from kernel_agent.notebook.store import Notebook
from kernel_agent.terminal.plain_text import short_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebook", type=Path, metavar="NB")
    add("--at", metavar="CELL", help="the last cell to keep: its id, or its number from 1")
    add("-o", "--output", type=Path, metavar="OUT", help="default: NB-fork.ipynb")


def main(args: argparse.Namespace) -> int:
    show(short_path(catalog.fork(Notebook(args.notebook), args.at, args.output)))
    return 0
