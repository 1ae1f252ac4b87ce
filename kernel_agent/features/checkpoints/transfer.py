"""Move a checkpoint between a kernel and the store, through the kernel's own channel."""

import asyncio
import base64
import importlib.util
from pathlib import Path

from kernel_agent.config.secrets import Secrets
from kernel_agent.errors import KernelError
from kernel_agent.features.checkpoints.store import CheckpointStore, Group, Manifest
from kernel_agent.kernels import calls
from kernel_agent.kernels.kernel import Kernel

_PIECE_BYTES = 2_000_000
"""Well under the 10 MB at which a gateway closes the socket."""


async def send_pickler(kernel: Kernel) -> None:
    """Send cloudpickle's source, one file of plain Python, since the kernel may not have it."""
    spec = importlib.util.find_spec("cloudpickle")
    if spec is None or spec.origin is None:
        raise KernelError("cloudpickle is not installed beside kernel-agent")
    source = Path(spec.origin).with_name("cloudpickle.py").read_text(encoding="utf-8")
    await kernel.call(calls.provide_pickler, source=source)


async def fetch(
    kernel: Kernel,
    manifest: Manifest,
    enclosed: dict[str, str],
    store: CheckpointStore,
    secrets: Secrets,
) -> None:
    """Store the groups that are new. Those that can't be kept move to `manifest.lost`."""

    async def piece(digest: str, offset: int) -> bytes:
        return base64.b64decode(
            enclosed.get(digest)
            or await kernel.call(
                calls.checkpoint_piece, digest=digest, offset=offset, size=_PIECE_BYTES
            )
        )

    for group in [group for group in manifest.groups if not store.has(group)]:
        try:
            pieces = [await piece(group.digest, at) for at in range(0, group.size, _PIECE_BYTES)]
        except KernelError:
            if not kernel.alive:
                raise
            reason = "its copy was deleted from the cache"
        else:
            text = pieces[0].decode(errors="ignore") if len(pieces) == 1 else ""
            if secrets.mask(text) == text:
                store.put(group.digest, b"".join(pieces))
                continue
            reason = "it holds a secret"
        manifest.groups.remove(group)
        manifest.lost |= dict.fromkeys(group.all_names, reason)
    await kernel.call(calls.release_checkpoint, stored=[group.digest for group in manifest.groups])


async def restore(
    kernel: Kernel, manifest: Manifest, store: CheckpointStore, seconds: float
) -> bool:
    """Load all that will load, and add the rest to `manifest.lost`. False in another Python.

    What hangs the kernel or ends it is dropped from the stored checkpoint, and the kernel is
    replaced. So each attempt either succeeds or leaves less for the next.
    """
    while True:
        group: Group | None = None
        try:
            async with asyncio.timeout(seconds):
                await send_pickler(kernel)
                given = manifest.model_dump(include={"python", "path", "modules", "submodules"})
                lost = await kernel.call(calls.prepare_restore, **given)
            if lost is None:
                return False
            for group in manifest.groups:
                async with asyncio.timeout(seconds):
                    lost |= await _load(kernel, group, store.read(group))
        except (TimeoutError, KernelError) as error:
            if kernel.alive and not isinstance(error, TimeoutError):
                raise
            if group is not None:
                names = group.all_names
                manifest.groups.remove(group)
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


async def _load(kernel: Kernel, group: Group, data: bytes) -> dict[str, str]:
    """Send a group to the kernel in pieces and unpickle it. Returns the names that failed."""
    offsets = range(0, len(data) or 1, _PIECE_BYTES)
    for at in offsets:
        piece = base64.b64encode(data[at : at + _PIECE_BYTES]).decode()
        if at != offsets[-1]:
            await kernel.call(calls.receive_checkpoint_piece, offset=at, data=piece)
    return dict(await kernel.call(calls.restore_group, group=group.model_dump(), last=piece))
