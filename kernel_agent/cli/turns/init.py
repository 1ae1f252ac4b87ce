"""`kernel-agent init`: write or update AGENTS.md."""

import argparse

from kernel_agent.cli.turns import prompted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    prompted.add_arguments(parser, "WISHES", "anything that it should cover")


def main(args: argparse.Namespace) -> int:
    return prompted.run("init", args, read_only=False)
