"""Connect a kernel to the host: the first thing that the host calls."""

from __future__ import annotations

from . import cell
from .rt import namespace


def attach(owned: bool, index_url: str | None, folder: str | None) -> str:
    """Start watching for the host's cells. Returns a token that is new in each kernel process.

    `folder` is where the host keeps these sources. Only `bootstrap` needs it.
    """
    cell.settings.update(owned=owned, index_url=index_url)
    cell.listen()
    if owned:
        namespace.expose()
        namespace.make_importable()
    return cell.token()
