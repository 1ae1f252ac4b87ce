"""`kernel-agent review`: review changes, in plan mode unless told otherwise."""

import argparse

from kernel_agent.cli.turns import prompted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    prompted.add_arguments(
        parser, "TARGET", "a commit, branch, range or PR (default: uncommitted changes)"
    )


def main(args: argparse.Namespace) -> int:
    return prompted.run("review", args, read_only=True)
