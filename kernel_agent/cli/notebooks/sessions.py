"""`kernel-agent sessions`: list or search the sessions of a folder."""

import argparse
from dataclasses import asdict

from kernel_agent.cli import arguments
from kernel_agent.cli.printing import (
    count_of,
    show,
    show_json,
    warn,
)
from kernel_agent.features import catalog
from kernel_agent.terminal.plain_text import escape_controls, short_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="show sessions that hold them all")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    arguments.add_general(parser)


def main(args: argparse.Namespace) -> int:
    cwd, loaded = arguments.load_settings(args)
    entries = list(catalog.sessions(loaded.settings, cwd, " ".join(args.words)))
    if args.json:
        show_json([asdict(entry) | {"modified": entry.modified.isoformat()} for entry in entries])
        return 0
    for entry in entries:
        turns = count_of(entry.turns, "turn")
        row = (
            f"{entry.modified:%Y-%m-%d %H:%M}  {turns:<8}  {short_path(entry.path)}  {entry.title}"
        )
        show(escape_controls(row + (f"\n    {entry.excerpt}" if entry.excerpt else "")))
    if not entries:
        warn("No session matches." if args.words else f"There is no session in {cwd} yet.")
    return 0
