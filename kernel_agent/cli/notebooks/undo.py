"""`kernel-agent undo`: take back a session's last turn."""

import argparse
import asyncio
from dataclasses import asdict
from pathlib import Path

from kernel_agent.api.opening import open_state
from kernel_agent.cli import arguments
from kernel_agent.cli.printing import (
    show_json_or_text,
    warn,
)
from kernel_agent.events import Event, Notice
from kernel_agent.features.undo.hook import Undo, describe_history
from kernel_agent.notebook.store import Notebook


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebook", type=Path, metavar="NB")
    add("--list", action="store_true", help="list the turns that can be taken back")
    add("--json", action="store_true", help="print JSON")
    arguments.add_general(parser)
    add = parser.add_argument_group("to restore variables in a kernel that still runs").add_argument
    add("--existing", metavar="FILE", help="its connection file")
    add("--gateway", metavar="URL")
    add("--gateway-token", metavar="T")
    add("--kernel-id", metavar="ID")


def _on_event(event: Event) -> None:
    if isinstance(event, Notice):
        warn(event.text)


async def _run(args: argparse.Namespace) -> None:
    path = Notebook(args.notebook).path  # A session would create one that is missing.
    state = open_state(path, args.cwd, args.config, arguments.options(args))
    state.listen(_on_event)
    if args.list:
        turns = state.feature(Undo).history()
        show_json_or_text([asdict(t) for t in turns], describe_history(turns), as_json=args.json)
        return
    try:
        result = await state.feature(Undo).undo()
    finally:
        await state.close()
    show_json_or_text(asdict(result), result.summary, as_json=args.json)


def main(args: argparse.Namespace) -> int:
    asyncio.run(_run(args))
    return 0
