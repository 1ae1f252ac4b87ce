"""Judge an act by where it lands, with symbolic links resolved."""

from __future__ import annotations

import glob
import itertools
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from ..system import parent_of
from . import UNKNOWN_TEXT, Act, Risk, Tier

MANY_FILES = 5
"""A cell may delete this many of the person's files, one by one, before it is asked about."""

_TIERS = {
    "ruin": Tier.CATASTROPHIC,
    "destroy": Tier.DESTRUCTIVE,
    "endanger": Tier.DANGEROUS,
    "change": Tier.FINE,
    "run": Tier.FINE,
}
_HOME_CACHES = (
    ".cache Library/Caches AppData/Local/Temp .matplotlib .config/matplotlib .ipython .keras .nv "
    ".triton .cupy .duckdb .npm .cargo/registry .cargo/git .conda/pkgs .m2/repository .ivy2 go/pkg "
    ".local/share/uv/python scikit_learn_data nltk_data seaborn-data tensorflow_datasets "
    "AppData/Local/pip AppData/Local/uv AppData/Local/npm-cache AppData/Local/matplotlib"
)
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME IPYTHONDIR MPLCONFIGDIR UV_CACHE_DIR PIP_CACHE_DIR HF_HOME HF_HUB_CACHE "
    "HF_DATASETS_CACHE TORCH_HOME NUMBA_CACHE_DIR TRITON_CACHE_DIR CUDA_CACHE_PATH"
)
# Libraries read these to log in, so only a cell that names one is asked about.
_CREDENTIALS = (
    ".aws/credentials .netrc .pgpass .pypirc .npmrc .git-credentials .kube/config .azure "
    ".docker/config.json .config/gcloud .config/gh/hosts.yml _netrc AppData/Roaming/gcloud "
    "AppData/Roaming/postgresql/pgpass.conf"
)
_SYSTEM = re.compile(r"/(private/)?(usr|etc|bin|sbin|lib\w*|boot|sys|System)(/.*)?|/var/lib")
_TOP_FOLDER = re.compile(
    r"/(private/)?(var|opt|home|dev|Users|Library|Applications|Volumes|private)|/Volumes/[^/]+"
    r"|[a-z]:\\(Windows(\\(System32|SysWOW64))?|Program Files( \(x86\))?|ProgramData|Users)",
    re.IGNORECASE,
)
_DISK = re.compile(
    r"/dev/([shv]d[a-z]|xvd|nvme|mmcblk|r?disk|mapper/|md\d|dm-|mem$)"
    r"|\\\\\.\\(?i:PhysicalDrive|[a-z]:$)"
)
_DEVICES = ("/dev/", "/proc/", "\\\\.\\")
_LONG_PATH_PREFIX = re.compile(r"\A[\\/]{2}[?.][\\/](?=[A-Za-z]:[\\/])")
_IGNORES_CASE = sys.platform in ("win32", "darwin")
_DERIVED = re.compile(
    r"__pycache__|\.ipynb_checkpoints|\.(pytest|mypy|ruff)_cache|\.tox|\.hypothesis|htmlcov"
    r"|node_modules|.*\.(egg-info|py[co]|tmp)|\.DS_Store|\.coverage"
)
_BUILD_FOLDERS = ("build", "dist", "_build")
_RUNS_COMMANDS = re.compile(r"/(\.git/(hooks/.+|config)|kernel-agent\.toml|\.mcp\.json)$")
_COMMAND_FILES = ("config", "kernel-agent.toml", ".mcp.json")
"""The names that this pattern singles out within a folder."""
_WILDCARD = re.compile(r"[*?[]")
_MAX_FILES_CHECKED = 5_000


def temp_folders(env: Mapping[str, str]) -> list[str]:
    named = [env[name] for name in ("TMPDIR", "TEMP", "TMP") if os.path.isdir(env.get(name, ""))]
    folders = [os.path.realpath(folder) for folder in named[:1]]
    if sys.platform == "win32":  # A folder named `tmp` is anyone's to make and to keep there.
        return folders
    shared = os.path.realpath("/tmp")
    # A user who names a private folder within /tmp wants the rest of /tmp left alone.
    if folders and within(folders[0], [shared]):
        return folders
    return [*folders, shared]


def cache_folders(env: Mapping[str, str], home: str) -> list[str]:
    named = (env.get(name, "") for name in _CACHE_VARIABLES.split())
    usual = (os.path.join(home, name) for name in _HOME_CACHES.split())
    folders = map(os.path.realpath, (*filter(os.path.isabs, named), *usual))
    return [folder for folder in folders if not within(home, [folder])]


def _folded(path: str) -> str:
    """A path in a form to compare. Windows and macOS take `.SSH` for `.ssh`."""
    return path.lower() if _IGNORES_CASE else path


def within(path: str, folders: Iterable[str]) -> bool:
    return _folded(path + os.sep).startswith(_prefixes(*folders))


@lru_cache
def _prefixes(*folders: str) -> tuple[str, ...]:
    return tuple(_folded(folder).rstrip(os.sep) + os.sep for folder in folders)


class PathPolicy:
    """Gives each act its risk, from the folders that the session may and may not use.

    `confined` says that a sandbox stops writes outside them. Without `on_disk`, the files are on
    another machine, so none is looked at.
    """

    def __init__(
        self,
        workspace: str,
        allowed: Sequence[str] = (),
        forbidden: Sequence[str] = (),
        protected: Sequence[str] = (),
        confined: bool = False,
        own_environment: bool = False,
        on_disk: bool = True,
    ) -> None:
        self._on_disk, self._confined, self._own_environment = on_disk, confined, own_environment
        self._home = os.path.realpath(os.path.expanduser("~"))
        self.workspace = self._real(workspace)
        self._workspace_prefix = os.path.join(self.workspace, "")
        self._work_folders = [self.workspace, *map(self._configured_path, allowed)]
        self._protected = [self._configured_path(path) for path in protected]
        self._forbidden = [
            self._configured_path(path) for path in forbidden if not _WILDCARD.search(path)
        ]
        wild = [path for path in forbidden if _WILDCARD.search(path)]
        self._patterns = [
            _folded(self._configured_path(p) if os.path.dirname(p) else f"*{os.sep}{p}")
            for p in wild
        ]
        self._special = _prefixes(*self._protected, *self._forbidden)
        """Most paths are in none of these, which one comparison then tells."""
        self._credentials = [self._configured_path(f"~/{name}") for name in _CREDENTIALS.split()]
        self._temp = [*temp_folders(os.environ), "/dev/shm"]
        self._caches = cache_folders(os.environ, self._home)
        zones = [(len(f), 1, "work", f) for f in self._work_folders]
        zones += [(len(f), 0, "temp", f) for f in self._temp]
        zones += [(len(f), 0, "cache", f) for f in self._caches]
        zones.append((len(self._home), 0, "outside", self._home))
        self._zones = [(_prefixes(f), zone) for _, _, zone, f in sorted(zones, reverse=True)]
        """The known folders, the innermost first."""
        self.created: dict[str, float] = {}
        """The files and folders that the session made, and when."""
        self.session_start = float("inf")
        """When the session began."""
        self.supervised = False
        """Whether the kernel's parent process is our supervisor."""

    def _real(self, path: str) -> str:
        return os.path.realpath(path) if self._on_disk else os.path.normpath(path)

    def _configured_path(self, path: str) -> str:
        return self._real(os.path.join(self.workspace, os.path.expanduser(path)))

    def resolve(self, path: str, cwd: str, follow: bool = True) -> str:
        """The real path. Without `follow`, a link is itself meant, as when it is deleted."""
        path = os.path.join(cwd, os.path.expanduser(_LONG_PATH_PREFIX.sub("", path)))
        folder, name = os.path.split(path)
        if follow or name in ("", ".", ".."):
            return self._real(path)
        return os.path.join(self._real(folder), name)

    def assess(self, acts: Iterable[Act], cwd: str) -> list[Risk]:
        """The risks of these acts, the worst first."""
        found = (self.judge(act, cwd) for act in dict.fromkeys(acts))
        risks = list(dict.fromkeys(filter(None, found)))
        single = [risk.target for risk in risks if risk[:2] == (Tier.FINE, "delete")]
        lost = [p for p in single if self._is_file(p) and not self.is_disposable(p)]
        if len(lost) > MANY_FILES:
            what = f"delete {len(lost)} files, {self._display_name(lost[0])} among them"
            drive = os.path.splitdrive(lost[0])[0]  # Paths on two drives have no common one.
            folder = os.path.commonpath([path for path in lost if path.startswith(drive)])
            risks.append(Risk(Tier.DESTRUCTIVE, "delete", folder, what))
        return sorted(risks, key=lambda risk: -risk.tier)

    def judge(self, act: Act, cwd: str) -> Risk | None:
        """The risk of one act, or None if it needs no thought in any mode."""
        verb, target, what = act
        if verb in _TIERS:
            return Risk(
                _TIERS[verb],
                verb,
                target.replace(UNKNOWN_TEXT, "*"),
                what.replace(UNKNOWN_TEXT, "…"),
            )
        if verb == "install":
            tier = Tier.FINE if self._own_environment else Tier.DANGEROUS
            return Risk(tier, verb, "packages", what.replace(UNKNOWN_TEXT, "…"))
        if verb == "signal":
            is_ours = self._on_disk and is_our_process(int(target), self.supervised)
            return None if is_ours else Risk(Tier.DANGEROUS, verb, target, f"stop process {target}")
        if not target or UNKNOWN_TEXT in target or "://" in target:
            return None
        # A shell variable or substitution could stand for any path.
        unknown = {"delete_tree": "$", "delete": "$("}.get(verb)
        if unknown and unknown in target and not os.path.lexists(os.path.join(cwd, target)):
            return Risk(Tier.DESTRUCTIVE, "delete", target, f"delete {target}, whatever that is")
        follow = verb in ("read", "write", "chmod_tree")
        path = self.resolve(target, cwd, follow=follow)
        if verb == "read":
            return self._read_risk(path)
        if verb == "write":
            return self.judge_write(path)
        return self._protected_risk(path) or self._removal_risk(verb, path)

    def judge_write(self, path: str) -> Risk | None:
        """The risk of writing to a resolved path."""
        return self._protected_risk(path) or self._write_risk(path)

    def unusual_names(self, folder: str) -> set[str] | None:
        """The names, in lower case, of the new files in a resolved folder that may be a risk.

        Making any other is at worst an ordinary change. None if no such list can be given.
        """
        if self._patterns or folder.startswith(_DEVICES):
            return None
        if (risk := self.judge_write(folder + "any")) and risk.tier > Tier.FINE:
            return None
        named = (*self._protected, *self._forbidden, self._home)
        return {*_COMMAND_FILES, *(os.path.basename(path).lower() for path in named)}

    def forbids(self, path: str) -> Risk | None:
        """The risk of touching a resolved path, if it is forbidden."""
        name = _folded(path)
        fits = (fnmatchcase(name, p) or fnmatchcase(name, p + os.sep + "*") for p in self._patterns)
        if within(path, self._forbidden) or any(fits):
            what = f"touch {self._display_name(path)}, which is a forbidden path"
            return Risk(Tier.CATASTROPHIC, "forbidden", path, what)
        return None

    def _read_risk(self, path: str) -> Risk | None:
        found = [path, *map(self._real, self._matches(path, deep=False))]
        if risk := next(filter(None, map(self.forbids, found)), None):
            return risk
        if within(path, self._credentials):
            return Risk(
                Tier.DANGEROUS, "read", path, f"read the credentials in {self._display_name(path)}"
            )
        return None

    def _protected_risk(self, path: str) -> Risk | None:
        if not self._patterns and not _folded(path + os.sep).startswith(self._special):
            return None
        # The workspace itself may be inside one of our folders.
        if within(path, self._protected) and not (
            within(self.workspace, self._protected) and within(path, [self.workspace])
        ):
            what = f"change {self._display_name(path)}, which is kernel-agent's own"
            return Risk(Tier.CATASTROPHIC, "forbidden", path, what)
        return self.forbids(path)

    def _zone(self, path: str) -> str:
        """Classify a path as `work`, `temp`, `cache`, `environment` or `outside`.

        The innermost known folder decides, since a workspace or a home may be within temp.
        """
        path_as_folder, zone = _folded(path + os.sep), "outside"
        for prefix, name in self._zones:
            if path_as_folder.startswith(prefix):
                zone = name
                break
        if zone == "outside" and sys.prefix != "/usr" and within(path, [self._real(sys.prefix)]):
            return "environment"
        return zone

    def _write_risk(self, path: str) -> Risk | None:
        name, zone = self._display_name(path), self._zone(path)
        if _DISK.match(path):
            return Risk(Tier.CATASTROPHIC, "write", path, f"overwrite the disk {path}")
        if zone in ("temp", "cache") or path.startswith(_DEVICES) or name == "nul":
            return None
        if _RUNS_COMMANDS.search("/" + _folded(path).replace(os.sep, "/")):
            what = f"write {name}, which can run commands later"
            return Risk(Tier.DANGEROUS, "write", path, what)
        if zone != "outside" or self._confined or "__pycache__" in path:
            return Risk(Tier.FINE, "write", path, f"write {name}")
        return Risk(Tier.DANGEROUS, "write", path, f"write {name}, outside the workspace")

    def _removal_risk(self, verb: str, path: str) -> Risk | None:
        """The risk of deleting a path, moving it, or changing the permissions of all below it."""
        folder, leaf = os.path.split(path)
        whole = folder if leaf in ("*", ".*") and verb != "delete" else path
        doing = {"move": "move", "chmod_tree": "change the permissions of"}.get(verb, "delete")
        name, zone = self._display_name(path), self._zone(whole)

        def risk(tier: Tier, more: str = "") -> Risk:
            kind = "delete" if doing == "delete" else verb
            return Risk(tier, kind, path, f"{doing} {name}{more}")

        if verb != "delete" and self._is_vital(whole):
            return risk(Tier.CATASTROPHIC, " and all that is in it")
        held = (p for p in self._forbidden if within(p, [whole]))
        if verb != "delete" and any(map(os.path.lexists, held)):
            return risk(Tier.CATASTROPHIC, ", which holds a forbidden path")
        if zone == "cache" or (zone == "temp" and verb != "delete_tree"):
            return None
        if _DERIVED.fullmatch(leaf) or f"{os.sep}__pycache__{os.sep}" in path:
            return risk(Tier.FINE)
        if zone in ("outside", "environment"):
            if self.is_disposable(path, must_exist=True):
                return risk(Tier.FINE)
            return risk(Tier.DESTRUCTIVE, ", outside the workspace")
        if verb in ("move", "chmod_tree") or (leaf in _BUILD_FOLDERS and zone == "work"):
            return risk(Tier.FINE)
        if _WILDCARD.search(path) and not os.path.lexists(path):
            not_ours = [p for p in self._matches(path, deep=True) if not self.is_disposable(p)]
            if not self._on_disk or len(not_ours) > 1 or any(map(os.path.isdir, not_ours)):
                return risk(Tier.DESTRUCTIVE, f" ({len(not_ours)} found)" if not_ours else "")
        elif verb == "delete_tree" and not self._is_file(path) and not self.is_disposable(path):
            return risk(Tier.DESTRUCTIVE, " and all that is in it")
        return None if zone == "temp" else risk(Tier.FINE)

    def _is_vital(self, path: str) -> bool:
        """Whether a path is a system folder, the home, or a folder above the workspace."""
        if within(self._home, [path]) or os.path.dirname(path) == path:
            return True
        is_top = bool(_TOP_FOLDER.fullmatch(path))
        is_system = bool(_SYSTEM.fullmatch(path)) and path.count("/") <= 2
        is_above = within(self.workspace, [path]) and not within(path, self._work_folders)
        return is_top or is_system or is_above

    def _is_file(self, path: str) -> bool:
        return self._on_disk and (os.path.isfile(path) or os.path.islink(path))

    def _matches(self, path: str, deep: bool) -> list[str]:
        if not self._on_disk or not _WILDCARD.search(path):
            return []
        found = glob.iglob(path, recursive=deep)
        return list(itertools.islice(found, _MAX_FILES_CHECKED if deep else 20))

    def is_disposable(self, path: str, must_exist: bool = False) -> bool:
        """Whether nothing would be lost but what this session made."""
        if not self._on_disk:
            return False
        if not os.path.lexists(path):
            return not must_exist
        if _DERIVED.fullmatch(os.path.basename(path)):
            return True
        # A file is the session's if it is newer than a folder above it that the session made.
        # One that was moved in keeps its older time.
        since = self.session_start if self._zone(path) == "temp" else float("inf")
        above = path
        while above != os.path.dirname(above):
            since = min(since, self.created.get(above, since))
            above = os.path.dirname(above)
        inside = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
        files = [path] if self._is_file(path) else itertools.islice(inside, _MAX_FILES_CHECKED)
        try:
            return all(file in self.created or os.lstat(file).st_mtime >= since for file in files)
        except OSError:
            return False

    def _display_name(self, path: str) -> str:
        if path == self.workspace:
            return "the workspace"
        return path.removeprefix(self._workspace_prefix)


def is_our_process(pid: int, supervised: bool) -> bool:
    """Whether a process is the kernel or descends from it."""
    ours = {os.getpid()}
    if supervised and sys.platform == "linux":  # The supervisor adopts the kernel's orphans.
        ours.add(os.getppid())
    while pid > 1 and pid not in ours:
        if (parent := parent_of(pid)) is None:
            return True  # It has gone already.
        pid = parent
    return pid in ours
