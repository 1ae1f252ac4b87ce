"""The store refuses writes from a worker that has not yet noticed that it lost its lease."""

import asyncio

import pytest

from kernel_agent.service.errors import LeaseLostError
from kernel_agent.service.store import kernels, leases, runs
from kernel_agent.service.store.sqlite import SqliteStore


async def _lose_a_lease(do):
    run_id = (await do(runs.create, "Go.", {}, None, 10))["id"]
    await do(leases.register, "late", -1)
    await do(leases.register, "heir", 600)
    lost, _ = await do(leases.claim, run_id, "late")
    assert await do(leases.claim, run_id, "heir") is None
    assert await do(leases.requeue_abandoned, 5) == 1
    assert await do(leases.claim, run_id, "late") is None
    assert not await do(leases.renew, "late", 600)
    older, _ = await do(leases.claim, run_id, "heir")
    held, _ = await do(leases.claim, run_id, "heir")

    for lease in (lost, older):
        for write, *arguments in (
            (leases.lock_run,),
            (leases.open_question, {"id": "q", "kind": "input", "text": "?"}),
            (leases.finish, {"status": "failed"}, False),
            (leases.requeue, "Why not."),
        ):
            with pytest.raises(LeaseLostError):
                await do(write, lease, *arguments)
    with pytest.raises(LeaseLostError):
        await do(kernels.record_start, "label", "late", "gateway")
    await do(leases.finish, held, {"status": "completed"}, False)
    return await do(runs.get, run_id)


def test_only_the_latest_claim_of_a_living_worker_may_write(tmp_path):
    async def main():
        store = SqliteStore(tmp_path / "runs.sqlite")
        await store.open()
        try:
            return await _lose_a_lease(store.do)
        finally:
            await store.close()

    run = asyncio.run(main())
    assert (run["status"], run["attempt"], run["losses"]) == ("completed", 3, 1)
