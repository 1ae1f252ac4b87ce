"""Put the JupyterLab panel in the wheel, building it if need be. The core installs regardless.

KERNEL_AGENT_BUILD_PANEL=0 builds nothing, and =1 makes a failed build an error.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SECONDS = 600
SOURCES = ("src", "style", "schema", "package.json", "package-lock.json", "tsconfig.json")


class BuildError(Exception):
    pass


class PanelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root, "labextension")
        switch = os.environ.get("KERNEL_AGENT_BUILD_PANEL")
        if switch != "0" and not _is_current(folder):
            self.app.display_waiting("Building the panel. KERNEL_AGENT_BUILD_PANEL=0 skips this.")
            try:
                _build(folder)
            except BuildError as error:
                if switch == "1":
                    raise
                self.app.display_warning(
                    f"The JupyterLab panel was not built: {error}. All else is installed. For the "
                    "panel, have Node.js 20.19 or later with npm, and install kernel-agent again."
                )
        # Even with no panel, the server extension is on, to say in Jupyter's log what is missing.
        shared = build_data["shared_data"]
        shared[str(folder / "jupyter-config")] = "etc/jupyter/jupyter_server_config.d"
        if _is_built(folder):
            shared[str(folder / "dist")] = "share/jupyter/labextensions/kernel-agent"


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for source in (folder / name for name in SOURCES):
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if file.is_file():
                digest.update(file.relative_to(folder).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()


def _is_built(folder: Path) -> bool:
    # The builder writes the name of the entry point last.
    manifest = folder / "dist" / "package.json"
    return manifest.is_file() and "remoteEntry" in manifest.read_text(encoding="utf-8")


def _is_current(folder: Path) -> bool:
    stamp = folder / "dist" / "sources.sha256"
    return _is_built(folder) and stamp.is_file() and stamp.read_text() == _digest(folder)


def _build(folder: Path) -> None:
    npm = shutil.which("npm")
    if npm is None:
        raise BuildError("npm is not on the PATH")
    deadline = time.monotonic() + SECONDS
    installed, locked = folder / "node_modules/.package-lock.json", folder / "package-lock.json"
    if not installed.is_file() or installed.stat().st_mtime < locked.stat().st_mtime:
        _run([npm, "ci", "--ignore-scripts", "--include=dev"], folder, deadline)
    _run([npm, "run", "build"], folder, deadline)
    if not _is_built(folder):
        raise BuildError("`npm run build` left no extension in labextension/dist")
    (folder / "dist" / "sources.sha256").write_text(_digest(folder))


def _run(command: list[str], folder: Path, deadline: float) -> None:
    name = f"`npm {' '.join(command[1:])}`"
    try:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, start_new_session=True
        )
    except OSError as error:
        raise BuildError(f"{name} did not start ({error.strerror})") from None
    try:
        if code := process.wait(max(0, deadline - time.monotonic())):
            raise BuildError(f"{name} failed with exit code {code}")
    except subprocess.TimeoutExpired:
        raise BuildError(f"{name} took more than {SECONDS} s") from None
    finally:
        if process.poll() is None and os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
