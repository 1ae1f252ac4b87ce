"""`kernel-agent daemon`: run this project's plugins and schedules, with no interface."""

import argparse
import asyncio
import time

from kernel_agent.cli import arguments
from kernel_agent.cli.printing import (
    warn,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--replace", action="store_true", help="take over from the project's running daemon")
    for add_group in (arguments.add_general, arguments.add_model, arguments.add_budget):
        add_group(parser)


def main(args: argparse.Namespace) -> int:
    from kernel_agent.service import daemon

    def say(text: str) -> None:
        warn(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")

    options = arguments.options(args)
    return asyncio.run(daemon.run(args.cwd, args.config, options, replace=args.replace, say=say))
