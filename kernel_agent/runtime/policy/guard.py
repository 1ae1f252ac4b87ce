"""Judge what one of the host's cells does, as it does it, from Python's audit events."""

from __future__ import annotations

import os
import stat
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from typing import Any

from .. import audit, bridge
from .. import cell as cells
from . import Act, Risk, Tier
from .paths import MANY_FILES, PathPolicy, within

_CLOCK_SLACK = 0.02
"""File times come from a coarser clock than `time.time`, so they may be this much earlier."""

_session_start = time.time() - _CLOCK_SLACK
_created: dict[str, float] = {}
"""When the session made each of its files and folders."""
_cached_policy: tuple[dict[str, Any], PathPolicy] | None = None
_guard: _CellGuard


def _policy_for(arguments: dict[str, Any]) -> PathPolicy:
    global _cached_policy
    if _cached_policy is None or _cached_policy[0] != arguments:
        policy = PathPolicy(**arguments)
        policy.created, policy.session_start = _created, _session_start
        policy.supervised = cells.settings["owned"]
        _cached_policy = arguments, policy
    return _cached_policy[1]


def assess(acts: list[list[str]], places: dict[str, Any], cwd: str) -> list[Risk]:
    """Judge acts for the host. Only the kernel knows both its disk and what the session made."""
    return _policy_for(places).assess([Act(*act) for act in acts], cwd)


class _CellGuard(audit.Guard):
    """Judges each operation of one cell, and asks the host about the risky ones."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self.refusals: list[str] = []
        self._mode: str = options["mode"]
        self._policy = _policy_for(options["places"])
        self._grants: list[Any] = list(options["grants"])
        self._pid = os.getpid()
        self._real_folders: dict[object, str] = {}
        """Resolved folders, so that a file costs few looks at the disk."""
        self._removed_trees: list[str] = []
        self._deleted_count = 0
        if not cells.settings["owned"]:  # The threads that are already running are the user's.
            running = {thread.ident for thread in threading.enumerate()}
            self.ignored_threads = running - {threading.get_ident()}

    def _check_path(self, verb: str, path: str) -> str:
        """Judge an act on a path. Returns the path, resolved."""
        self._real_folders.clear()
        self._check_acts([Act(verb, path)])
        return self._policy.resolve(path, "", follow=verb == "write")

    def _check_acts(self, acts: Iterable[Act], cwd: str = "") -> None:
        for risk in self._policy.assess(acts, cwd):
            self._require_approval(risk)

    def _require_approval(self, risk: Risk | None) -> None:
        """Raise `Refused` unless the mode, an earlier answer or the host allows the risk."""
        if risk is None or not risk.matters_in(self._mode):
            return
        if risk.tier < Tier.CATASTROPHIC and risk.is_among(self._grants):
            return
        if os.getpid() != self._pid:  # A forked worker cannot call the host.
            raise audit.Refused(f"Refused: a worker process would {risk.what}.")
        if risk.kind == "forbidden" and _is_searching():
            raise audit.Refused(risk.what)  # A search skips the file and goes on.
        try:
            refusal = bridge.call("guard", risk=risk)
        except Exception as error:
            refusal = f"It would {risk.what}, and asking the person failed: {error}"
        if refusal:
            self.refusals.append(refusal)
            raise audit.Refused(refusal)
        self._grants.append((risk.kind, risk.target))

    def _check_read(self, path: str) -> None:
        folder, name = os.path.split(path)
        real_folder = self._real_folders.get(folder)
        if real_folder is None:
            real_folder = self._real_folders[folder] = os.path.realpath(folder)
        real = os.path.join(real_folder, name)
        if os.path.islink(real):
            real = os.path.realpath(real)
        self._require_approval(self._policy.forbids(real))

    def _check_create(self, path: str) -> None:
        name = os.path.basename(path)
        folder = path.removesuffix(name)
        try:
            is_new, is_link = False, stat.S_ISLNK(os.lstat(path).st_mode)
        except OSError:
            is_new, is_link = True, False
        is_plain = name not in ("", ".", "..") and not is_link
        if is_plain and (real_folder := self._checked_folder(folder)):
            real = real_folder + name
            self._require_approval(self._policy.judge_write(real))
        else:
            real = self._check_path("write", path)
            is_new = not os.path.lexists(real)
        if is_new:
            _created[real] = time.time() - _CLOCK_SLACK

    def _checked_folder(self, folder: str) -> str | None:
        """A folder's real path with a separator at its end. None if there is no such folder."""
        try:
            status = os.stat(folder)
        except OSError:
            return None
        # Another process may have changed a link on the way, and then the inode differs.
        key = status.st_dev, status.st_ino, folder
        if key not in self._real_folders:
            self._real_folders[key] = os.path.join(os.path.realpath(folder), "")
        return self._real_folders[key]

    def on_open(self, path: str, flags: int) -> None:
        if flags & audit.WRITE_FLAGS:
            self._check_create(path)
        elif not path.endswith(".pyc"):  # An import reads hundreds of these.
            self._check_read(path)

    def accepts_new_files(self, folder: str) -> set[str] | None:
        return None if self._mode == "plan" else self._policy.unusual_names(folder)

    def on_created(self, paths: list[str]) -> None:
        _created.update(dict.fromkeys(paths, time.time() - _CLOCK_SLACK))

    def on_modify(self, path: str) -> None:
        self._check_path("write", path)

    on_attributes = on_symlink = on_modify

    def on_mkdir(self, path: str) -> None:
        if not os.path.isdir(path):
            self._check_create(path)

    def on_remove(self, path: str) -> None:
        real = self._policy.resolve(path, "", follow=False)
        if not os.path.lexists(real) or within(real, self._removed_trees):
            return
        risk = self._policy.judge(Act("delete", path), "")
        self._require_approval(risk)
        if risk and not risk.is_among(self._grants) and not self._policy.is_disposable(real):
            self._deleted_count += 1
            if self._deleted_count > MANY_FILES:
                what = f"delete more than {MANY_FILES} files, next {os.path.basename(real)}"
                folder = os.path.dirname(real)
                self._require_approval(Risk(Tier.DESTRUCTIVE, "delete", folder, what))

    def on_rmtree(self, path: str) -> None:
        self._removed_trees.append(self._check_path("delete_tree", path))

    def on_rename(self, source: str, target: str) -> None:
        source, target = self._check_path("move", source), self._check_path("write", target)
        _created.pop(target, None)
        if source in _created:
            _created[target] = _created.pop(source)

    def on_link(self, source: str, target: str) -> None:
        self._check_read(source)
        self._check_path("write", target)

    def on_database(self, path: str) -> None:
        if os.path.exists(path):
            self._check_read(path)
        else:
            self._check_create(path)

    def on_command(self, words: list[str], cwd: str) -> None:
        from . import programs

        self._real_folders.clear()
        # Only the host can read Python code, as in `python -c`.
        self._check_acts((act for act in programs.of_words(words) if act.verb != "python"), cwd)

    def on_kill(self, pid: int) -> None:
        self.on_command(["kill", "-9", str(pid)], os.sep)

    def on_request(self, method: str, host: str) -> None:
        from . import programs

        self._check_acts(programs.request(method, host))


def _is_searching() -> bool:
    """Whether the operation comes from one of `rt`'s helpers that read many files."""
    from ..rt import finding, outlines

    names = (finding.__name__, outlines.__name__)
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") in names for frame, _ in frames)


def before(cell: cells.Cell, options: dict[str, Any]) -> None:
    global _guard
    _guard = _CellGuard(options)
    if options["mode"] == "plan":
        from . import readonly

        readonly.begin(cell, _guard)
    cell.cleanup.callback(audit.unsubscribe, _guard)
    audit.subscribe(_guard)


def after(cell: cells.Cell, options: dict[str, Any]) -> list[str]:
    """The reasons for which operations were refused. Even an empty list shows that we ran."""
    outcome = "an operation was stopped, and the cell may be partly done"
    cell.add_failures(__name__, _guard.errors, outcome)
    _guard.errors.clear()  # Their tracebacks keep the cell's values alive.
    return [cells.sendable(refusal) for refusal in dict.fromkeys(_guard.refusals)]
