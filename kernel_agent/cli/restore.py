"""`kernel-agent restore`: continue a session without looking up its path."""

import argparse

from kernel_agent.cli import arguments, ask
from kernel_agent.cli.printing import short_path, show
from kernel_agent.session import catalog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--latest", action="store_true", required=True, help="the newest session")
    parser.add_argument("prompt", nargs="?", metavar="PROMPT", help="run one turn with this")
    ask.add_turn_arguments(parser)


def main(args: argparse.Namespace) -> int:
    cwd, loaded = arguments.load_settings(args)
    args.session = catalog.latest(loaded.settings, cwd)
    if args.prompt is not None:
        return ask.main(args)
    show(short_path(args.session))
    return 0
