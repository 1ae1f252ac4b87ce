"""Show a plot: inline where the terminal has a protocol for it, and as a file elsewhere."""

import base64
import hashlib
import io
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_agent.config import folders
from kernel_agent.context import images

_MAX_AGE_SECONDS = 30 * 24 * 3600
_PIXELS_PER_COLUMN = 8
_KITTY_CHUNK = 4096


def protocol(setting: str) -> str:
    """The image protocol to use: `kitty`, `iterm` or `off`."""
    if setting != "auto":
        return setting
    term, program = os.environ.get("TERM", ""), os.environ.get("TERM_PROGRAM", "")
    if "TMUX" in os.environ or term.startswith(("screen", "tmux")):
        return "off"  # A multiplexer drops them.
    if term in ("xterm-kitty", "xterm-ghostty"):
        return "kitty"
    is_iterm = program in ("iTerm.app", "WezTerm") or os.environ.get("LC_TERMINAL") == "iTerm2"
    return "iterm" if is_iterm else "off"


def inline(bundle: dict[str, Any], protocol_name: str, columns: int) -> str | None:
    """The escape sequence that draws the image, or None if it can't be drawn.

    The image is encoded again, so that no other escape can be hidden in its data.
    """
    import PIL.Image

    if protocol_name == "off" or (image := images.from_bundle(bundle)) is None:
        return None
    picture, buffer = PIL.Image.open(io.BytesIO(base64.b64decode(image.data))), io.BytesIO()
    background = PIL.Image.new("RGBA", picture.size, "white")  # Black axes vanish on a dark theme.
    PIL.Image.alpha_composite(background, picture.convert("RGBA")).save(buffer, "png")
    data = base64.b64encode(buffer.getvalue()).decode()
    columns = max(1, min(columns, picture.width // _PIXELS_PER_COLUMN))
    if protocol_name == "iterm":
        return f"\x1b]1337;File=inline=1;size={buffer.tell()};width={columns}:{data}\x07"
    chunks = []
    for start in range(0, len(data), _KITTY_CHUNK):
        keys = "" if start else f"a=T,f=100,q=2,c={columns},"
        more = int(start + _KITTY_CHUNK < len(data))
        chunks.append(f"\x1b_G{keys}m={more};{data[start : start + _KITTY_CHUNK]}\x1b\\")
    return "".join(chunks)


def saved(bundle: dict[str, Any]) -> Path | None:
    """Save the image in the user's cache, and return the file. The notebook has its own copy."""
    if image := images.from_bundle(bundle):
        data, suffix = base64.b64decode(image.data), image.media_type.partition("/")[2]
    elif isinstance(drawing := bundle.get("image/svg+xml"), str):
        data, suffix = drawing.encode(errors="replace"), "svg"
    else:
        return None
    file = folders.cache_dir() / "plots" / f"{hashlib.sha256(data).hexdigest()[:10]}.{suffix}"
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError:
        return None
    return file


def delete_old() -> None:
    with suppress(OSError):
        for file in (folders.cache_dir() / "plots").iterdir():
            if file.stat().st_mtime < time.time() - _MAX_AGE_SECONDS:
                file.unlink()
