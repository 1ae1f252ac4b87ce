"""The project's own environment."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from kernel_agent import KernelAgentError, Session
from kernel_agent.kernels import environments
from tests.gateways import bare_environment
from tests.support import BIN


def _fake(prefix):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin" / "python").touch()
    return prefix / "bin" / "python"


@pytest.mark.parametrize("folder", [".venv", "venv", ".pixi/envs/default", ".conda"])
def test_the_projects_environment_is_found_from_a_subfolder(work, folder, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(_fake(work.parent / "active").parent.parent))
    python = _fake(work / folder)
    (work / "src").mkdir()
    assert environments.find(work / "src").python == python


def test_named_and_active_environments(work, monkeypatch):
    (work / ".git").mkdir()
    _fake(work.parent / ".venv")  # Beyond the repository.
    assert environments.find(work).python == Path(sys.executable)

    active = _fake(work.parent / "envs" / "active")
    monkeypatch.setenv("CONDA_PREFIX", str(active.parent.parent))
    assert environments.find(work).python == active

    named = _fake(work.parent / "envs" / "sales")
    monkeypatch.setenv("HOME", str(work.parent))
    (work.parent / ".conda").mkdir()
    (work.parent / ".conda" / "environments.txt").write_text(f"{named.parent.parent}\n")
    (work / "environment.yml").write_text("name: sales\n")
    assert environments.find(work).python == named


def _index(folder):
    """A package index with one wheel."""
    (folder / "tinypkg").mkdir(parents=True)
    name = "tinypkg-1.0-py3-none-any.whl"
    (folder / "tinypkg" / "index.html").write_text(f'<a href="{name}">{name}</a>')
    with zipfile.ZipFile(folder / "tinypkg" / name, "w") as wheel:
        wheel.writestr("tinypkg.py", "VALUE = 42")
        wheel.writestr(
            "tinypkg-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tinypkg\nVersion: 1.0\n"
        )
        wheel.writestr(
            "tinypkg-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("tinypkg-1.0.dist-info/RECORD", "")
    return folder.as_uri()


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_install_goes_into_the_kernels_environment(work, home, configure, monkeypatch, installer):
    bare_environment(work / ".venv")
    (home / "bin").mkdir()
    if installer == "uv":
        (home / "bin" / "uv").symlink_to(shutil.which("uv", path=BIN))
    monkeypatch.setenv("PATH", os.pathsep.join([str(home / "bin"), "/usr/bin", "/bin"]))
    configure(f"[kernel]\nindex_url = '{_index(home / 'index')}'")
    with Session(mode="auto") as session:
        result = session.run("rt.install('tinypkg'); import tinypkg; tinypkg.VALUE")
        assert result.outputs[-1]["data"]["text/plain"] == "42"
        assert session.run("!which python").text.startswith(str(work / ".venv" / "bin" / "python"))
        assert "Could not install absent" in session.run("rt.install('absent')").text
    (record,) = work.glob(".venv/lib/*/site-packages/tinypkg-1.0.dist-info/INSTALLER")
    assert record.read_text().strip() == installer


def test_an_environment_without_ipykernel_is_used_and_left_as_it_is(work, configure, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    bare_environment(work / ".venv", ipykernel=False)
    before = sorted((work / ".venv").rglob("*"))

    configure(f"[kernel]\nindex_url = '{work.as_uri()}'")
    with pytest.raises(KernelAgentError, match="has no ipykernel"), Session() as session:
        session.run("1")

    configure("")
    with Session() as session:
        assert session.run("import sys; print(sys.prefix)").text == str(work / ".venv")
    assert sorted((work / ".venv").rglob("*")) == before


def test_a_broken_python_is_named(work):
    python = _fake(work / ".venv")
    python.write_text("#!/bin/sh\necho 'cannot find libpython' >&2; exit 1")
    python.chmod(0o755)
    with pytest.raises(KernelAgentError, match="did not start: cannot find"), Session() as session:
        session.run("1")
    with pytest.raises(KernelAgentError, match="no Python at nowhere"):
        Session(python="nowhere")
