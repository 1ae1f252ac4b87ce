"""`kernel-agent explain`: explain something, in plan mode unless told otherwise."""

import argparse

from kernel_agent.cli.turns import prompted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    prompted.add_arguments(parser, "WHAT", "a file, a name or a question (default: the project)")


def main(args: argparse.Namespace) -> int:
    return prompted.run("explain", args, read_only=True)
