"""`kernel-agent completion`: print a shell's completion script, made from the real parsers."""

import argparse

import shtab

from kernel_agent.cli import COMMANDS, load_command
from kernel_agent.cli.turns import terminal
from kernel_agent.errors import MissingExtraError

_FILES = {"PATH", "NB", "FILE", "OUT"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def main(args: argparse.Namespace) -> int:
    root = argparse.ArgumentParser(prog="kernel-agent")
    terminal.add_arguments(root)
    parsers = [root]
    commands = root.add_subparsers()
    for name, purpose in COMMANDS.items():
        parsers.append(commands.add_parser(name, help=purpose))
        try:
            load_command(name).add_arguments(parsers[-1])
        except (ImportError, MissingExtraError):
            continue  # Without its extra, a command completes by name only.
    for action in (action for parser in parsers for action in parser._actions):
        if action.metavar in (*_FILES, "DIR"):
            vars(action)["complete"] = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE
    print(shtab.complete(root, args.shell))
    return 0
