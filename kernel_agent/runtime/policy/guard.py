"""Judge what one of the host's cells does, as it does it, from Python's audit events."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

from .. import bridge
from .. import cell as cells
from . import Act, Risk, Tier
from .paths import MANY_FILES, PathPolicy, within

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_RT_SHELL = 'eval "$(</dev/stdin)"; '
"""How `rt.shell` brings back its variables."""
_GONE = "/no such folder/."
_CLOCK_SLACK = 0.02
"""File times come from a coarser clock."""

_began = time.time() - _CLOCK_SLACK
_made: dict[str, float] = {}
_known: tuple[dict[str, Any], PathPolicy] | None = None
_watch: _Watch | None = None
_hooked = False
_judging = threading.local()


def _places(given: dict[str, Any]) -> PathPolicy:
    global _known
    if _known is None or _known[0] != given:
        places = PathPolicy(**given)
        places.made, places.since, places.supervised = _made, _began, cells.settings["owned"]
        _known = given, places
    return _known[1]


def assess(acts: list[list[str]], places: dict[str, Any], cwd: str) -> list[Risk]:
    """For the host: only here are the disk and what the session made both known."""
    return _places(places).assess([Act(*act) for act in acts], cwd)


class _Watch:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.grants: list[Any] = list(options["grants"])
        self.refused: list[str] = []
        self.pid = os.getpid()
        self.folders: dict[str, str] = {}
        """Resolved folders, so that reading a file costs one look at the disk."""
        self.trees: list[str] = []
        self.deleted = 0
        self.foreign: set[int | None] = set()
        if not cells.settings["owned"]:
            self.foreign = {t.ident for t in threading.enumerate()} - {threading.get_ident()}

    @property
    def places(self) -> PathPolicy:
        return _places(self.options["places"])

    def check(self, verb: str, path: Any, folder_fd: int | None = None) -> str:
        """Judge an act on a path. Returns the path, resolved."""
        full = _full_path(path, folder_fd)
        if full:
            self.folders.clear()
            self.judge([Act(verb, full)])
        return full and self.places.resolve(full, "", follow=verb == "write")

    def judge(self, acts: Iterable[Any], cwd: str = "") -> None:
        for risk in self.places.assess(acts, cwd):
            self.settle(risk)

    def settle(self, risk: Risk | None) -> None:
        if risk is None or not risk.matters_in(self.options["mode"]):
            return
        if _is_called_from(cells):  # Other modules that watch the cell work while this one is on.
            return
        if risk.tier < Tier.CATASTROPHIC and risk.is_among(self.grants):
            return
        if os.getpid() != self.pid:  # A forked worker has no line to the host.
            raise PermissionError(f"Refused: a worker process would {risk.what}.")
        if risk.kind == "forbidden" and _is_searching():
            raise PermissionError(risk.what)  # A search passes over the file, and goes on.
        try:
            refusal = bridge.call("guard", risk=risk)
        except Exception as error:
            refusal = f"It would {risk.what}, and asking the person failed: {error}"
        if refusal:
            self.refused.append(refusal)
            raise PermissionError(refusal)
        self.grants.append((risk.kind, risk.target))

    def on_open(self, path: Any, mode: Any, flags: int) -> None:
        if flags & _WRITING:
            self.on_create(path)
        elif full := _full_path(path):
            folder, name = os.path.split(full)
            if folder not in self.folders:
                self.folders[folder] = os.path.realpath(folder)
            real = os.path.join(self.folders[folder], name)
            self.settle(
                self.places.forbids(os.path.realpath(real) if os.path.islink(real) else real)
            )

    def on_create(self, path: Any, folder_fd: int | None = None) -> None:
        real = self.check("write", path, folder_fd)
        if real and not os.path.lexists(real):
            _made[real] = time.time() - _CLOCK_SLACK

    def on_mkdir(self, path: Any, mode: int, folder_fd: int | None = None) -> None:
        if not os.path.isdir(_full_path(path, folder_fd)):
            self.on_create(path, folder_fd)

    def on_remove(self, path: Any, folder_fd: int | None = None) -> None:
        full = _full_path(path, folder_fd)
        real = full and self.places.resolve(full, "", follow=False)
        if not os.path.lexists(real) or within(real, self.trees):
            return
        risk = self.places.judge(Act("delete", full), "")
        self.settle(risk)
        if risk and not risk.is_among(self.grants) and not self.places.is_disposable(real):
            self.deleted += 1
            if self.deleted > MANY_FILES:
                what = f"delete more than {MANY_FILES} files, next {os.path.basename(real)}"
                self.settle(Risk(Tier.DESTRUCTIVE, "delete", os.path.dirname(real), what))

    def on_rmtree(self, path: Any, folder_fd: int | None = None) -> None:
        self.trees += filter(None, [self.check("delete_tree", path, folder_fd)])

    def on_rename(self, old: Any, new: Any, old_fd: int | None, new_fd: int | None) -> None:
        source, target = self.check("move", old, old_fd), self.check("write", new, new_fd)
        _made.pop(target, None)
        if source in _made:
            _made[target] = _made.pop(source)

    def on_link(self, old: Any, new: Any, old_fd: int | None, new_fd: int | None) -> None:
        self.on_open(old, None, os.O_RDONLY)
        self.check("write", new, new_fd)

    def on_database(self, name: Any) -> None:
        path = os.fsdecode(name).removeprefix("file:").partition("?")[0]
        if path not in ("", ":memory:") and "mode=memory" not in os.fsdecode(name):
            self.on_open(path, None, os.O_RDONLY if os.path.exists(path) else os.O_CREAT)

    def on_command(self, command: Any, cwd: Any = None) -> None:
        from . import programs

        self.folders.clear()
        if isinstance(command, (str, bytes, os.PathLike)):
            acts = programs.of_script(os.fsdecode(command))
        else:
            acts = programs.of_words(
                [os.fsdecode(w).removeprefix(_RT_SHELL) for w in command] or [""]
            )
        self.judge((act for act in acts if act.verb != "python"), _full_path(cwd or ".") or _GONE)

    def on_kill(self, pid: int, number: int) -> None:
        if number and pid:
            self.on_command(["kill", "-9", str(pid)])

    def on_send(self, connection: Any, data: Any) -> None:
        # Client libraries log in and query by POST, so that is judged only where a cell says it.
        if isinstance(data, bytes) and data.startswith((b"PUT /", b"PATCH /", b"DELETE /")):
            from . import programs

            self.judge(programs.request(data.partition(b" ")[0].decode(), connection.host))


_HANDLERS: dict[str, Callable[..., object]] = {
    "open": _Watch.on_open,
    "os.mkdir": _Watch.on_mkdir,
    "os.remove": _Watch.on_remove,
    "os.rmdir": _Watch.on_remove,
    "os.rename": _Watch.on_rename,
    "os.link": _Watch.on_link,
    "os.symlink": lambda watch, old, new, fd: watch.check("write", new, fd),
    "os.truncate": lambda watch, path, size: watch.check("write", path),
    "os.chmod": lambda watch, path, mode, fd: watch.check("write", path, fd),
    "os.chown": lambda watch, path, user, group, fd: watch.check("write", path, fd),
    "os.utime": lambda watch, path, times, ns, fd: watch.check("write", path, fd),
    "shutil.rmtree": _Watch.on_rmtree,
    "sqlite3.connect": _Watch.on_database,
    "subprocess.Popen": lambda watch, program, words, cwd, env: watch.on_command(words, cwd),
    "os.system": _Watch.on_command,
    "os.exec": lambda watch, program, words, env: watch.on_command(words),
    "os.posix_spawn": lambda watch, program, words, env: watch.on_command(words),
    "os.kill": _Watch.on_kill,
    "os.killpg": _Watch.on_kill,
    "http.client.send": _Watch.on_send,
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _HANDLERS or (watch := _watch) is None:
        return
    if event == "open" and arguments[1] == "r" and str(arguments[0]).endswith(".pyc"):
        return
    if getattr(_judging, "now", False) or threading.get_ident() in watch.foreign:
        return
    _judging.now = True
    try:
        # An argument that the call itself will reject is for it to report.
        with suppress(TypeError, ValueError):
            _HANDLERS[event](watch, *arguments)
    finally:
        _judging.now = False


def _full_path(path: Any, folder_fd: int | None = None) -> str:
    """Empty where there is no telling: for an open file, a folder that has gone, or no /proc."""
    if isinstance(path, int):
        return ""
    name = os.fsdecode(path)
    if os.path.isabs(name):
        return name
    try:
        if folder_fd is None or folder_fd < 0:
            return os.path.join(os.getcwd(), name)
        return os.path.join(os.readlink(f"/proc/self/fd/{folder_fd}"), name)
    except OSError:
        return ""


def _is_searching() -> bool:
    from ..rt import finding, outlines

    return _is_called_from(finding, outlines)


def _is_called_from(*modules: ModuleType) -> bool:
    names = [module.__name__ for module in modules]
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") in names for frame, _ in frames)


def before(cell: cells.Cell, options: dict[str, Any]) -> None:
    global _watch, _hooked
    if options["mode"] == "plan":
        from . import readonly

        readonly.begin(cell)
    if not _hooked:
        sys.addaudithook(_audit)
        _hooked = True
    _watch = _Watch(options)
    cell.cleanup.callback(_stop)


def _stop() -> None:
    global _watch
    _watch = None


def after(cell: cells.Cell, options: dict[str, Any]) -> list[str] | None:
    """The reasons for which something was refused."""
    return list(dict.fromkeys(_watch.refused)) if _watch and _watch.refused else None
