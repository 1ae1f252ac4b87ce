"""`kernel-agent worker`: set up, check or join a service that runs on PostgreSQL."""

import argparse
from typing import TYPE_CHECKING

from kernel_agent.cli.printing import (
    show,
)
from kernel_agent.cli.service import serve
from kernel_agent.errors import KernelAgentError

if TYPE_CHECKING:
    from kernel_agent.service.deployment import Deployment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=["install", "check", "start"],
        help="create or upgrade the tables; test the database; take runs until stopped",
    )
    serve.add_worker_arguments(parser)


def main(args: argparse.Namespace) -> int:
    serve.hide_secret_flags(args)
    from kernel_agent.service import processes

    chosen = serve.deployment(args)
    if args.action == "start":
        return processes.run(processes.work(chosen), chosen)
    return processes.run(_check(chosen, install=args.action == "install"), chosen)


async def _check(deployment: "Deployment", *, install: bool) -> int:
    from kernel_agent.service import processes

    store = processes.postgres_store(deployment)
    from kernel_agent.service.store import leases, runs

    try:
        if install:
            await store.open()
        if not await store.is_installed():
            raise KernelAgentError(
                f"{store.label} lacks this version's tables. Run `kernel-agent worker install`."
            )
        workers, counts = await store.do(leases.live_workers), await store.do(runs.counts)
    finally:
        await store.close()
    show(f"{store.label} is ready. Workers: {len(workers)}. Queued runs: {counts['queued']}.")
    return 0
