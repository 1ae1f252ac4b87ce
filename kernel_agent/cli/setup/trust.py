"""`kernel-agent trust`: let this project's own settings count, as they are now."""

import argparse

from kernel_agent.cli.printing import (
    show,
)
from kernel_agent.config import folders, trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cwd", metavar="DIR", help="a folder of the project")


def main(args: argparse.Namespace) -> int:
    root = trust.project_root(folders.working_folder(args.cwd))
    files = trust.trust(root)
    for file in files:
        show(f"Trusted {file} until it changes.")
    if not files:
        show(f"{root} has no {' or '.join(trust.TRUSTED_FILES)}, so there is nothing to trust.")
    return 0
