"""Slash commands: the one registry that the terminal and the panel share."""

import difflib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_agent.errors import ConfigError
from kernel_agent.session.state import SessionState


@dataclass(frozen=True)
class Choice:
    """One row of a picker. Picking it runs the command again, with `value` as its argument."""

    value: str
    label: str = ""


@dataclass(frozen=True)
class Outcome:
    """What a face should do after a command."""

    text: str = ""
    """Plain text to show."""
    prompt: str | None = None
    """Start a turn with this."""
    choices: Sequence[Choice] = ()
    switch_to: Path | None = None
    """Close this session and open that notebook."""
    new_session: bool = False
    exit: bool = False


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    run: Callable[[str], Awaitable[Outcome]]
    """Takes the text after the command's name."""
    usage: str = ""


def registry(state: SessionState) -> dict[str, Command]:
    """The commands of all features. Of two with one name, the earlier feature's stands."""
    commands: dict[str, Command] = {}
    for hook in state.hooks:
        for command in hook.commands():
            commands.setdefault(command.name, command)
    return commands


async def run_command(state: SessionState, line: str) -> Outcome:
    """Run `/name argument`."""
    name, *argument = line.strip().removeprefix("/").split(maxsplit=1) or [""]
    commands = registry(state)
    if name not in commands:
        close = difflib.get_close_matches(name, commands, n=1)
        hint = f"Did you mean /{close[0]}?" if close else "/help lists them."
        raise ConfigError(f"There is no command /{name}. {hint}")
    return await commands[name].run("".join(argument))
