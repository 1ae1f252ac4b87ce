"""Slash commands: the one registry that the terminal and the panel share.

Help, labels and an outcome's text may each be a `Text`. Faces get them in the person's language.
"""

import difflib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_agent.config.language import Text, language, localise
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
    while_busy: bool = False
    """Whether it may run during a turn, since it touches neither kernel nor notebook."""


def registry(state: SessionState) -> dict[str, Command]:
    """The commands of all features. Of two with one name, the earlier feature's stands."""
    commands: dict[str, Command] = {}
    code = language(state.settings)
    for hook in state.hooks:
        for command in hook.commands():
            commands.setdefault(command.name, replace(command, help=localise(command.help, code)))
    return commands


def split_line(line: str) -> tuple[str, str]:
    """The name and the argument of `/name argument`."""
    name, *argument = line.strip().removeprefix("/").split(maxsplit=1) or [""]
    return name, "".join(argument)


def refusal(state: SessionState, text: str) -> ConfigError:
    """An error for a command to raise, in the person's language."""
    return ConfigError(localise(text, language(state.settings)))


async def run_command(state: SessionState, line: str) -> Outcome:
    """Run `/name argument`."""
    name, argument = split_line(line)
    for hook in state.hooks:
        await hook.before_command()
    commands = registry(state)
    if name not in commands:
        hint = Text("/help lists them.", zh="输入 /help 查看全部命令。")
        if close := difflib.get_close_matches(name, commands, n=1):
            hint = Text("Did you mean /{0}?", zh="你是想用 /{0} 吗？").format(close[0])
        unknown = Text("There is no command /{name}. {hint}", zh="没有 /{name} 这个命令。{hint}")
        raise refusal(state, unknown.format(name=name, hint=hint))
    outcome = await commands[name].run(argument)
    code = language(state.settings)
    choices = [replace(choice, label=localise(choice.label, code)) for choice in outcome.choices]
    return replace(outcome, text=localise(outcome.text, code), choices=choices or ())
