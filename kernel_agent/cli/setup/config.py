"""`kernel-agent config`: show the settings in force, or start a config file."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from kernel_agent.cli import arguments
from kernel_agent.cli.printing import (
    show,
    show_json,
)
from kernel_agent.config import load
from kernel_agent.config.endpoints import resolve
from kernel_agent.config.secrets import MASK, Secrets
from kernel_agent.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--init", action="store_true", help="write a commented config file")
    parser.add_argument("--json", action="store_true", help="print JSON in place of TOML")
    arguments.add_all(parser)


def main(args: argparse.Namespace) -> int:
    if args.init:
        return _init(load.user_config(args.config))
    _, loaded = arguments.load_settings(args)
    settings = loaded.settings
    secrets, endpoint = Secrets(settings), resolve(settings)
    shown = settings.model_dump(exclude_none=True)
    # Show only the provider in use and those that models name, since the presets are many.
    wanted = {endpoint.provider, *(model.provider for model in settings.models.values())}
    shown["providers"] = {k: v for k, v in shown["providers"].items() if k in wanted}
    chosen = endpoint.model_dump(include={"provider", "model", "base_url", "api", "api_key"})
    shown, chosen = secrets.mask_json(_masked(shown)), secrets.mask_json(_masked(chosen))
    if args.json:
        show_json({"files": loaded.files, "endpoint": chosen, "settings": shown})
        return 0
    show(f"# Read: {', '.join(map(str, loaded.files)) or 'no config file'}")
    show(f"# In use: {', '.join(f'{key} {value}' for key, value in chosen.items() if value)}")
    show("\n".join(_toml(shown)))
    return 0


def _init(path: Path) -> int:
    template = Path(load.__file__).with_name("template.toml").read_bytes()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)  # It may come to hold a key.
        path.write_bytes(template)
    except OSError as error:
        raise ConfigError(
            f"Did not write {path}: {error.strerror}. Edit it, or name another with --config."
        ) from None
    show(f"Wrote {path}")
    return 0


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    return MASK if isinstance(value, SecretStr) else value


def _toml(table: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    def key(name: str) -> str:
        return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)

    values = {name: value for name, value in table.items() if not isinstance(value, dict)}
    if values and path:
        yield f"\n[{'.'.join(map(key, path))}]"
    for name, value in values.items():
        yield f"{key(name)} = {json.dumps(value, ensure_ascii=False)}"
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _toml(value, (*path, name))
