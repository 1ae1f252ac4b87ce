"""Which projects' own settings count. Trust covers the files' contents, so an edit ends it."""

import hashlib
import json
from pathlib import Path

from kernel_agent.config import folders
from kernel_agent.errors import ConfigError

PROJECT_CONFIG = "kernel-agent.toml"
TRUSTED_FILES = (PROJECT_CONFIG, ".mcp.json")


def project_root(cwd: Path) -> Path:
    """The nearest folder, going up, with our files or a git repository. Else `cwd` itself."""
    for folder in (cwd, *cwd.parents):
        if any((folder / name).exists() for name in (*TRUSTED_FILES, ".git")):
            return folder
    return cwd


def _record(root: Path) -> Path:
    name = hashlib.sha256(bytes(root.resolve())).hexdigest()[:32]
    return folders.state_dir() / "trust" / f"{name}.json"


def trust(root: Path) -> list[Path]:
    """Trust the project's files as they are now. Returns those that exist."""
    files = [root / name for name in TRUSTED_FILES if (root / name).is_file()]
    record = _record(root)
    try:
        hashes = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({"root": str(root), "files": hashes}), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot record trust: {error.filename}: {error.strerror}.") from None
    return files


def read_trusted(file: Path) -> bytes | None:
    """A project file's contents, if those very bytes are trusted."""
    try:
        data = file.read_bytes()
        expected = json.loads(_record(file.parent).read_bytes())["files"][file.name]
    except (OSError, ValueError, KeyError):
        return None
    return data if hashlib.sha256(data).hexdigest() == expected else None
