"""`kernel-agent undo`: take back a session's last turns. `redo` shares all but the first step."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from kernel_agent.api.opening import open_state
from kernel_agent.cli import arguments
from kernel_agent.cli.printing import show_json_or_text, warn
from kernel_agent.errors import KernelAgentError
from kernel_agent.events import Event, Notice
from kernel_agent.features.undo import report
from kernel_agent.features.undo.hook import Undo
from kernel_agent.notebook.store import Notebook
from kernel_agent.session.state import SessionState


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--to", type=int, default=1, metavar="N", help="take back turns 1 to N of --list")
    add("--list", action="store_true", help="list the turns that can be taken back, latest first")
    parser.add_argument(
        "--all-files",
        action="store_true",
        help="also take back what another program may have written while the cells ran",
    )
    add_shared_arguments(parser)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("notebook", type=Path, metavar="NB")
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


def open_notebook(args: argparse.Namespace) -> SessionState:
    path = Notebook(args.notebook).path  # A session would create one that is missing.
    state = open_state(path, args.cwd, args.config, arguments.options(args))
    state.listen(_on_event)
    return state


async def restore(
    args: argparse.Namespace, work: Callable[[Undo], Awaitable[report.UndoResult]]
) -> None:
    """Run an undo or a redo, and print its report."""
    state = open_notebook(args)
    try:
        result = await work(state.feature(Undo))
    except BaseException:
        with suppress(KernelAgentError):  # The first error says what was changed.
            await state.close()
        raise
    await state.close()
    show_json_or_text(asdict(result), result.summary, as_json=args.json)


async def _list(args: argparse.Namespace) -> None:
    undo = open_notebook(args).feature(Undo)
    text = report.undo_list(undo.history(), "undo --to")
    show_json_or_text([asdict(turn) for turn in undo.undoable()], text, as_json=args.json)


def main(args: argparse.Namespace) -> int:
    if args.list:
        asyncio.run(_list(args))
    else:
        asyncio.run(restore(args, lambda undo: undo.undo(args.to, all_files=args.all_files)))
    return 0
