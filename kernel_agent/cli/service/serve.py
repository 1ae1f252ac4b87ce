"""`kernel-agent serve`: the HTTP API, and with no PostgreSQL also the worker."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from kernel_agent.cli import arguments

if TYPE_CHECKING:
    from kernel_agent.service.deployment import Deployment

_SETTINGS = ("host", "port", "token", "dsn", "folder", "concurrency")
_SECRET_FLAGS = {
    "--token": "KERNEL_AGENT_SERVICE_TOKEN",
    "--dsn": "PROCRASTINATE_DSN",
    "--gateway-token": "KERNEL_AGENT_GATEWAY_TOKEN",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", metavar="H", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, metavar="N", help="default: 8000; 0 takes a free one")
    add("--token", metavar="T", help="what clients must send (default: a generated one)")
    add_worker_arguments(parser)


def add_worker_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dsn", help="a PostgreSQL database to share (default: PROCRASTINATE_DSN)")
    add("--folder", metavar="DIR", help="where the store and the runs' folders go")
    add("--concurrency", type=int, metavar="N", help="runs to work on at once (default: 4)")
    arguments.add_all(parser)


def deployment(args: argparse.Namespace) -> "Deployment":
    from kernel_agent.service.deployment import Deployment

    flags = {name: getattr(args, name, None) for name in _SETTINGS}
    if flags["folder"] is not None:
        flags["folder"] = os.path.abspath(os.path.expanduser(args.folder))
    return Deployment.from_settings(*arguments.load_settings(args), flags)


def hide_secret_flags(args: argparse.Namespace) -> None:
    """Restart this process with its secret flags moved to environment variables.

    Any kernel can read our command line.
    """
    kept, moved, words = [], {}, iter(sys.orig_argv[1:])
    for word in words:
        flag, joined, value = word.partition("=")
        if flag in _SECRET_FLAGS and getattr(args, flag[2:].replace("-", "_"), None):
            moved[_SECRET_FLAGS[flag]] = value if joined else next(words)
        else:
            kept.append(word)
    if moved and os.name == "posix":
        os.execve(sys.executable, [sys.executable, *kept], os.environ | moved)


def main(args: argparse.Namespace) -> int:
    hide_secret_flags(args)
    from kernel_agent.service import processes

    chosen = deployment(args)
    return processes.run(processes.serve(chosen), chosen)
