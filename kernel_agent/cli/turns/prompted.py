"""What `init`, `review` and `explain` share: each runs the slash command of its name."""

import argparse

from kernel_agent.cli.turns import ask


def add_arguments(parser: argparse.ArgumentParser, metavar: str, help: str) -> None:
    parser.add_argument("words", nargs="*", metavar=metavar, help=help)
    parser.add_argument("--session", metavar="PATH", help="a notebook to create or continue")
    ask.add_turn_arguments(parser)


def run(name: str, args: argparse.Namespace, *, read_only: bool) -> int:
    if read_only:
        args.mode = args.mode or "plan"
    return ask.run_turn(args, " ".join([f"/{name}", *args.words]), args.session, is_command=True)
