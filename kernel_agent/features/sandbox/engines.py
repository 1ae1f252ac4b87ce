"""Choose the system's sandbox, and build the command that starts a kernel within it."""

import glob
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kernel_agent.config import folders
from kernel_agent.features.sandbox.access import SandboxRules
from kernel_agent.runtime.policy.paths import within

_SEATBELT = "/usr/bin/sandbox-exec"
_ACCELERATORS = ("nvidia*", "dri", "kfd", "dxg", "accel*", "neuron*", "infiniband", "vfio")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", *_ACCELERATORS)
_USUAL_CACHES = ("pip", "uv", "fontconfig", "huggingface", "torch")
_ROOT_CAPABILITIES = ("CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN")
"""The capabilities that root keeps. In a container it often works in another user's folder."""


def available(engine: str, *, network: bool = True) -> bool:
    """Whether this engine works here, and can cut the network if `network` is false."""
    if engine == "seatbelt":
        return sys.platform == "darwin" and os.path.exists(_SEATBELT)
    if sys.platform != "linux":
        return False
    if engine == "landlock":
        from kernel_agent.features.sandbox import landlock

        return landlock.version() >= (landlock.OLDEST if network else landlock.WITH_NETWORK)
    return _bubblewrap_works()


def command(engine: str, rules: SandboxRules, argv: list[str]) -> list[str]:
    """The command that runs `argv` under this engine and these rules."""
    build = {"bubblewrap": _bubblewrap, "landlock": _landlock, "seatbelt": _seatbelt}[engine]
    return [*build(rules), *argv]


def _bubblewrap_works() -> bool:
    """Try bubblewrap, which may be installed and yet barred from making namespaces.

    A success is cached until the next boot.
    """
    program = shutil.which("bwrap")
    if program is None:
        return False
    record = folders.cache_dir() / "bubblewrap"
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("user", "mnt")]
        key = str([boot, namespaces, os.geteuid(), program, os.stat(program).st_mtime_ns])
    except OSError:
        return False
    with suppress(OSError, ValueError):
        if record.read_text() == key:
            return True
    trial = [*_bubblewrap(SandboxRules((), (), (), (), (), network=True)), "/bin/sh", "-c", ":"]
    try:
        subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    with suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(key)
    return True


def _devices(patterns: tuple[str, ...]) -> list[str]:
    return [device for pattern in patterns for device in glob.glob(f"/dev/{pattern}")]


def _mounts(rules: SandboxRules) -> dict[str, bool]:
    """Each mount point, outermost first, and whether it is writable."""
    found = dict.fromkeys(rules.writable, True)
    for path in (*rules.protected, *rules.hidden):
        if within(path, rules.writable):
            # A mount point can't be renamed, so nothing else can be put in this path's place.
            for parent in map(str, Path(path).parents):
                if within(parent, rules.writable) and not within(parent, rules.protected):
                    found[parent] = True
            found[path] = False
    return dict(sorted(found.items(), key=lambda mount: len(mount[0])))


def _bubblewrap(rules: SandboxRules) -> list[str]:
    # No PID namespace: the supervisor ends all children, and process ids stay true. The kernel
    # still can't read the host's /proc/PID/environ, having fewer rights than the host.
    argv = [shutil.which("bwrap") or "bwrap", "--ro-bind", "/", "/"]
    binds = _mounts(rules)
    if binds.pop("/", False):
        argv[1] = "--bind"
    if os.geteuid() == 0:  # Root owns the disks' devices, and the settings in /proc.
        argv += ["--dev", "/dev", "--cap-drop", "ALL"]
        argv += [part for name in _ROOT_CAPABILITIES for part in ("--cap-add", name)]
        argv += [part for path in _devices(_ACCELERATORS) for part in ("--dev-bind", path, path)]
        argv += ["--bind", "/proc", "/proc"]
        for path in ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"):
            argv += ["--ro-bind-try", path, path]
    else:
        argv += ["--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc"]
    for path, writable in binds.items():
        argv += ["--bind" if writable else "--ro-bind", path, path]
    for path in rules.hidden:
        if os.path.isdir(path):
            argv += ["--tmpfs", path, "--remount-ro", path]
        else:
            argv += ["--ro-bind", os.devnull, path]
    if not rules.network:
        argv.append("--unshare-net")
    return [*argv, "--"]


def remount(rules: SandboxRules, sockets: Path, *, read_only: bool) -> str:
    """Switch a running bubblewrap's work folders. Returns what went wrong, if anything did."""
    scratch = [p for p in (*rules.temp, *rules.caches) if p not in rules.work]
    scratch = [p for p in scratch if within(p, rules.work)]
    writable = [path for path, may_write in _mounts(rules).items() if may_write]
    paths = [path for path in writable if within(path, rules.work) and not within(path, scratch)]
    argv = [*_script("remount.py"), str(sockets), "ro" if read_only else "rw", *paths]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode == 0:
        return ""
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line or f"exit code {done.returncode}"


def _script(name: str) -> list[str]:
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(name))]


def _all_but(folder: str, excluded: list[str]) -> Iterator[str]:
    """Paths that cover `folder` except for `excluded`.

    Landlock can only grant, so a folder with an exception is granted entry by entry.
    """
    if not any(within(path, [folder]) for path in excluded):
        yield folder
    elif folder not in excluded:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_symlink():
                    yield from _all_but(entry.path, excluded)


def _landlock(rules: SandboxRules) -> list[str]:
    # Nothing new could be made in a folder with an exception, so only caches get one.
    whole = [*rules.work, *rules.temp]
    excluded = [path for path in rules.protected if not path.endswith("startup")]
    for cache in (c for c in rules.caches if any(within(path, [c]) for path in excluded)):
        for name in _USUAL_CACHES:
            with suppress(OSError):
                os.makedirs(os.path.join(cache, name), exist_ok=True)
    caches = [path for cache in rules.caches for path in _all_but(cache, excluded)]
    grants = {
        "write": [*whole, *caches, *_devices(_DEVICES)],
        "read": list(_all_but("/", [path for path in rules.hidden if not within(path, whole)])),
        "network": rules.network,
    }
    return [*_script("landlock.py"), json.dumps(grants)]


def _seatbelt(rules: SandboxRules) -> list[str]:
    """The command prefix for macOS's sandbox.

    Paths travel as parameters, so that no name is read as part of the profile.
    """
    profile, argv = ["(version 1)", "(allow default)", "(deny file-write*)"], [_SEATBELT]
    for rule, paths in (
        ("allow file-write*", [*rules.writable, "/dev", "/private/var/folders"]),
        ("deny file-write*", rules.protected),
        ("deny file-read* file-write*", rules.hidden),
    ):
        for path in paths:
            name = f"PATH{len(profile)}"
            argv += ["-D", f"{name}={path}"]
            profile.append(f'({rule} (subpath (param "{name}")))')
    if not rules.network:
        profile.append('(deny network-outbound (remote ip "*:*"))')
    return [*argv, "-p", "\n".join(profile)]
