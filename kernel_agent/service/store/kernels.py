"""The kernels that workers have on gateways, so that others can end them for a dead worker."""

from sqlalchemy import delete, insert, select, update

from kernel_agent.service.errors import LeaseLostError
from kernel_agent.service.store import leases
from kernel_agent.service.store.base import Row, Transaction
from kernel_agent.service.store.tables import kernels, workers


def record_start(tx: Transaction, label: str, worker: str, gateway: str) -> None:
    """Record a kernel before the gateway is asked for it, so that none goes unrecorded."""
    if not leases.is_registered(tx, worker):
        raise LeaseLostError("This worker has been given up for dead, so it starts no kernel.")
    forget(tx, label)
    tx.run(insert(kernels).values(label=label, worker=worker, gateway=gateway, asked=tx.clock()))


def record_id(tx: Transaction, label: str, kernel_id: str) -> None:
    tx.run(update(kernels).where(kernels.c.label == label).values(kernel=kernel_id))


def forget(tx: Transaction, label: str) -> None:
    tx.run(delete(kernels).where(kernels.c.label == label))


def disown(tx: Transaction, label: str) -> None:
    """Mark a kernel that its worker could not end as an orphan, for another to end."""
    tx.run(update(kernels).where(kernels.c.label == label).values(worker=""))


def find_orphans(tx: Transaction, gateway: str) -> tuple[list[Row], set[str], float]:
    """The kernels of workers that are gone, the ids of all that are on record, and the time."""
    here = select(kernels).where(kernels.c.gateway == gateway)
    orphans = tx.all(here.where(kernels.c.worker.not_in(select(workers.c.id))))
    if not orphans:
        return [], set(), 0.0
    return orphans, set(tx.values(select(kernels.c.kernel))), tx.clock()
