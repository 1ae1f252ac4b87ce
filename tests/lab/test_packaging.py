"""The wheel carries the panel, and the core installs where the panel cannot be built."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, environment

pytestmark = pytest.mark.xdist_group("lab")


@pytest.fixture
def checkout(tmp_path):
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path)
    skipped = shutil.ignore_patterns("node_modules", "dist", "lib", "__pycache__")
    for name in ("kernel_agent", "labextension"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=skipped)
    (tmp_path / "bin").mkdir()
    return tmp_path


def build(checkout, npm=None, **variables):
    """`npm` is the shell script that stands where npm would. Returns the log, and the files."""
    if npm is not None:
        (checkout / "bin/npm").write_text(f"#!/bin/sh\nPATH={os.defpath}\n{npm}\n")
        (checkout / "bin/npm").chmod(0o755)
    env = environment(PATH=str(checkout / "bin"), **variables)
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", "out"]
    done = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)
    if done.returncode:
        return done.stderr, None
    with zipfile.ZipFile(next(checkout.glob("out/*.whl"))) as wheel:
        return done.stderr, "\n".join(wheel.namelist())


def test_core_installs_without_node_or_with_a_broken_npm(checkout):
    for npm, cause in ((None, "npm is not on the PATH"), ("exit 7", "exit code 7")):
        log, files = build(checkout, npm)
        assert cause in log and "Node.js" in log
        assert "kernel_agent/session/loop.py" in files and "labextensions" not in files
        assert "etc/jupyter/jupyter_server_config.d/kernel-agent.json" in files
    assert build(checkout, KERNEL_AGENT_BUILD_PANEL="1")[1] is None
    log, files = build(checkout, KERNEL_AGENT_BUILD_PANEL="0")
    assert files and "exit code" not in log


def test_wheel_carries_the_panel_which_is_rebuilt_only_when_its_source_changes(checkout):
    # CI has just run the real build, so its result stands in for another minute of npm.
    npm = f'[ "$1" = ci ] || {{ echo >> ../builds; cp -R {ROOT}/labextension/dist .; }}'
    for change, builds in (("", 1), ("", 1), ("// A change.\n", 2)):
        with (checkout / "labextension/src/index.ts").open("a") as source:
            source.write(change)
        files = build(checkout, npm)[1]
        assert "share/jupyter/labextensions/kernel-agent/static/remoteEntry" in files
        assert "share/jupyter/labextensions/kernel-agent/schemas/kernel-agent/plugin.json" in files
        assert (checkout / "builds").read_text().count("\n") == builds
