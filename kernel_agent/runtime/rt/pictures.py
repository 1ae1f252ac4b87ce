"""Show a picture to the model."""

from __future__ import annotations

import base64
import io
import os
from pathlib import Path
from typing import Any

from IPython.display import display

_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def look_at(image: Any) -> None:
    """Look at an image: a path, bytes, a PIL image or a Matplotlib figure."""
    label = "image"
    if isinstance(image, (str, os.PathLike)):
        label, data = os.fspath(image), Path(image).expanduser().read_bytes()
    elif isinstance(image, bytes):
        data = image
    elif save := getattr(image, "savefig", None) or getattr(image, "save", None):
        buffer = io.BytesIO()
        save(buffer, format="png")
        data = buffer.getvalue()
    else:
        raise TypeError(f"rt.look_at takes a path, bytes or a figure, not {type(image).__name__}.")
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if kind is None:
        raise ValueError(f"{label} is not a PNG, JPEG, GIF or WebP image. Convert it first.")
    bundle = {f"image/{kind}": base64.b64encode(data).decode(), "text/plain": f"<{label}>"}
    display(bundle, raw=True)
