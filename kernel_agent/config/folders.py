"""The user's own folders. They follow the platform's rules, `XDG_*` variables included."""

from pathlib import Path

import platformdirs

_APP = "kernel-agent"


def config_dir() -> Path:
    return platformdirs.user_config_path(_APP, appauthor=False)


def cache_dir() -> Path:
    return platformdirs.user_cache_path(_APP, appauthor=False)


def state_dir() -> Path:
    return platformdirs.user_state_path(_APP, appauthor=False)


def log_dir() -> Path:
    return platformdirs.user_log_path(_APP, appauthor=False)
