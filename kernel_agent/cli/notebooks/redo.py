"""`kernel-agent redo`: bring back what an undo took."""

import argparse
import asyncio

from kernel_agent.cli.notebooks.undo import add_shared_arguments, open_notebook, restore
from kernel_agent.cli.printing import show_json_or_text
from kernel_agent.features.undo import report
from kernel_agent.features.undo.hook import Undo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--entry", type=int, default=1, metavar="N", help="bring back entry N of --list")
    add("--list", action="store_true", help="list what can be brought back, latest undo first")
    add_shared_arguments(parser)


async def _list(args: argparse.Namespace) -> None:
    history = open_notebook(args).feature(Undo).history()
    entries = [
        {"number": number, "prompts": [turn.prompt for turn in undone.turns]}
        for number, undone in enumerate(history.redoable, 1)
    ]
    text = report.redo_list(history, "redo --entry") or "There is no turn to redo."
    show_json_or_text(entries, text, as_json=args.json)


def main(args: argparse.Namespace) -> int:
    asyncio.run(_list(args) if args.list else restore(args, lambda undo: undo.redo(args.entry)))
    return 0
