"""Load a checkpoint into a kernel, through the kernel's own channel."""

import asyncio
import base64
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from kernel_agent.errors import KernelError
from kernel_agent.features.checkpoints.store import CheckpointStore, Group, Manifest
from kernel_agent.kernels import calls
from kernel_agent.kernels.kernel import Kernel

PIECE_BYTES = 2_000_000
"""Well under the 10 MB at which a gateway closes the socket."""


async def send_pickler(kernel: Kernel) -> None:
    """Send cloudpickle's source, one file of plain Python, since the kernel may not have it."""
    spec = importlib.util.find_spec("cloudpickle")
    if spec is None or spec.origin is None:
        raise KernelError("cloudpickle is not installed beside kernel-agent")
    source = Path(spec.origin).with_name("cloudpickle.py").read_text(encoding="utf-8")
    await kernel.call(calls.provide_pickler, source=source)


async def restore(
    kernel: Kernel, manifest: Manifest, store: CheckpointStore, seconds: float
) -> bool:
    """Load all that will load, and add the rest to `manifest.lost`. False in another Python.

    What hangs the kernel or ends it is dropped from the stored checkpoint, and the kernel is
    replaced. So each attempt either succeeds or leaves less for the next.
    """
    batch_bytes = PIECE_BYTES
    while True:
        batch: list[Group] = []
        try:
            async with asyncio.timeout(seconds):
                await send_pickler(kernel)
                given = manifest.model_dump(include={"python", "path", "modules", "submodules"})
                lost = await kernel.call(calls.prepare_restore, **given)
            if lost is None:
                return False
            for batch in _batches(manifest.groups, batch_bytes):
                async with asyncio.timeout(seconds):
                    lost |= await _load(kernel, batch, store)
        except (TimeoutError, KernelError) as error:
            if kernel.alive and not isinstance(error, TimeoutError):
                raise
            if len(batch) > 1:
                names, batch_bytes = [], 0  # Find the group at fault by loading them one by one.
            elif batch:
                names = batch[0].all_names
                manifest.groups.remove(batch[0])
            elif manifest.modules or manifest.submodules:
                names, manifest.modules, manifest.submodules = list(manifest.modules), {}, []
            else:
                raise
            manifest.lost |= dict.fromkeys(names, "loading it hung or ended the kernel")
            store.write(manifest)
            await kernel.restart()
            kernel.last_loss = "it failed to load a saved variable"
        else:
            manifest.lost |= lost
            return True


def _batches(groups: list[Group], max_bytes: int) -> Iterator[list[Group]]:
    """Small groups are sent together, as they are not worth a call each."""
    batch: list[Group] = []
    size = 0
    for group in groups:
        if batch and size + group.size > max_bytes:
            yield batch
            batch, size = [], 0
        batch.append(group)
        size += group.size
    if batch:
        yield batch


async def _load(kernel: Kernel, groups: list[Group], store: CheckpointStore) -> dict[str, str]:
    """Send groups to the kernel in pieces and unpickle them. Returns the names that failed."""
    lost: dict[str, str] = {}
    whole, pickles = [], []
    for group in groups:
        if (found := store.read(group)) is None:
            lost |= dict.fromkeys(group.all_names, "its copy is damaged")
        else:
            whole.append(group.model_dump(exclude={"parts"}))
            pickles.append(found)
    data = b"".join(pickles)
    offsets = range(0, len(data) or 1, PIECE_BYTES)
    for at in offsets:
        piece = base64.b64encode(data[at : at + PIECE_BYTES]).decode()
        if at != offsets[-1]:
            await kernel.call(calls.receive_checkpoint_piece, offset=at, data=piece)
    return lost | await kernel.call(calls.restore_groups, groups=whole, last=piece)
