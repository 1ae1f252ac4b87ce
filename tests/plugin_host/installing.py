"""Fixtures that install a plugin for one test."""

import sys
import textwrap

import pytest

from kernel_agent.plugin_host import hook


@pytest.fixture
def find_plugins_in(monkeypatch):
    """Put a folder of installed packages on the path."""

    def add(folder):
        monkeypatch.syspath_prepend(folder)
        hook._installed.cache_clear()

    yield add
    hook._installed.cache_clear()


@pytest.fixture
def install(tmp_path, find_plugins_in):
    """Install a plugin, given its name and the source of a module that has a class `It`."""
    modules = []

    def add(name, source):
        folder, module = tmp_path / "site", f"{name}_plugin"
        info = folder / f"{module}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[kernel_agent.plugins]\n{name} = {module}:It\n")
        header = "import sys, threading\nfrom kernel_agent.plugin import *\n"
        (folder / f"{module}.py").write_text(header + textwrap.dedent(source))
        modules.append(module)
        find_plugins_in(folder)

    yield add
    for module in modules:
        sys.modules.pop(module, None)
