"""Install packages into a Python environment."""

from __future__ import annotations

import importlib
import importlib.util
import re
import shutil
import sys

from ..cell import settings
from .processes import run
from .results import Text


def install(*packages: str, index_url: str | None = None) -> Text:
    """Install packages into the kernel's environment, with uv if it is there, else pip."""
    names = [n for item in packages for n in ([item] if isinstance(item, str) else item)]
    if not names or any(name.startswith("-") for name in names):
        raise ValueError("Name the packages, such as rt.install('polars', 'scipy>=1.11').")
    if uv := shutil.which("uv"):
        command = [uv, "pip", "install", "--python", sys.executable]
    else:
        if importlib.util.find_spec("pip") is None:
            run([sys.executable, "-m", "ensurepip"], check=True)
        command = [sys.executable, "-m", "pip", "install", "--no-input"]
    if index := index_url or settings.get("index_url"):
        command += ["--index-url", index]
    done = run([*command, *names])
    if not done.ok:
        raise RuntimeError(f"Could not install {' '.join(names)}:\n{done.stderr.strip()[-2000:]}")
    importlib.invalidate_caches()
    loaded = [n for n in names if re.split(r"[^\w-]", n)[0].replace("-", "_") in sys.modules]
    note = f" Already imported, and unchanged until a restart: {' '.join(loaded)}" if loaded else ""
    return Text(f"Installed {' '.join(names)}.{note}")
