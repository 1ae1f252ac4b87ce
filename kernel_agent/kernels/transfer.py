"""Move files to and from a kernel's disk, through the kernel itself."""

import base64
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from kernel_agent.errors import ConfigError, KernelError
from kernel_agent.kernels import calls
from kernel_agent.kernels.kernel import Kernel
from kernel_agent.notebook.files import beside

_PIECE_BYTES = 2_000_000
"""Well under the 10 MB at which a gateway closes the socket."""


async def upload(kernel: Kernel, source: Path, name: str | None = None) -> list[str]:
    """Copy a file or a folder to `name` in the kernel's folder. Returns the paths there."""
    if not source.exists():
        raise ConfigError(f"There is nothing to upload at {source}. Check the path.")
    root = PurePosixPath(name or source.resolve().name)
    files = sorted(p for p in source.rglob("*") if p.is_file()) if source.is_dir() else [source]
    targets = [str(root / file.relative_to(source).as_posix()) for file in files]
    for file, target in zip(files, targets, strict=True):
        try:
            with file.open("rb") as reader:
                offset, last = 0, False
                while not last:
                    piece = reader.read(_PIECE_BYTES)
                    last, data = len(piece) < _PIECE_BYTES, base64.b64encode(piece).decode()
                    await kernel.call(
                        calls.write_file_piece, path=target, offset=offset, data=data, last=last
                    )
                    offset += len(piece)
        except (OSError, KernelError) as error:
            raise KernelError(f"Could not upload {file}: {error}") from None
    return targets


async def download(kernel: Kernel, pattern: str, folder: Path) -> list[Path]:
    """Copy what a name, folder or glob matches in the kernel's folder into `folder`."""
    names = await kernel.call(calls.match_files, pattern=pattern)
    if not names:
        raise KernelError(
            f"Nothing in the kernel's folder matches {pattern}, so nothing was downloaded."
        )
    targets = []
    for name, relative in _local_paths(names).items():
        target = folder / relative
        partial = beside(target, "part")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                while data := await kernel.call(
                    calls.read_file_piece, path=names[name], offset=file.tell(), size=_PIECE_BYTES
                ):
                    file.write(base64.b64decode(data))
            partial.replace(target)
        except (OSError, KernelError) as error:
            raise KernelError(f"Could not download {name}: {error}") from None
        finally:
            partial.unlink(missing_ok=True)
        targets.append(target)
    return targets


def _local_paths(names: Iterable[str]) -> dict[str, PurePosixPath]:
    """Map the kernel's file names to relative paths that stay within the download folder.

    The kernel chooses the names, so they are not trusted. Files from outside its folder keep the
    folders that tell them apart.
    """
    paths = {name: PurePosixPath(name.replace("\\", "/").replace(":", "_")) for name in names}
    if not any(path.is_absolute() or ".." in path.parts for path in paths.values()):
        return paths
    levels = zip(*(path.parent.parts for path in paths.values()), strict=False)
    shared = len([*takewhile(lambda level: len(set(level)) == 1, levels)])
    return {
        name: PurePosixPath(
            *(part for part in path.parts[shared:] if part.strip("/") not in ("", ".."))
        )
        for name, path in paths.items()
    }
