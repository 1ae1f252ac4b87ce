"""It installs and runs outside the checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.scripted import run, say
from tests.support import BIN, ROOT, cells, environment

pytestmark = pytest.mark.xdist_group("packaging")


def sh(*command, **options):
    env = environment(KERNEL_AGENT_BUILD_PANEL="0")
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=env, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository with the files of this work tree."""
    folder = tmp_path_factory.mktemp("repository")
    for name in sh("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    sh("git", "init", "-q", cwd=folder)
    sh("git", "add", "-A", cwd=folder)
    sh(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=t@example.com",
        "commit",
        "-qm.",
        cwd=folder,
    )
    return folder


def answers(model, *command):
    model.script(run("rt.write('a.txt', 'hi'); import sys; print(sys.prefix)"), say("Done."))
    result = json.loads(sh(*command, "ask", "Go.", "--json"))
    assert result["output"] == "Done."
    return cells(result["notebook"])[0].outputs[0].text.strip()


def test_from_a_wheel_with_pip(repository, tmp_path, work, model):
    sh(BIN / "uv", "build", "-o", tmp_path / "dist", repository)  # By way of the sdist.
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    sh(sys.executable, "-m", "venv", tmp_path / "env")
    sh(tmp_path / "env/bin/pip", "install", "--no-compile", wheel)
    assert answers(model, tmp_path / "env/bin/kernel-agent") == str(tmp_path / "env")

    env = {k: v for k, v in environment().items() if not k.startswith("KERNEL_AGENT")}
    command = [tmp_path / "env/bin/kernel-agent", "ask", "Go."]
    no_model = subprocess.run(command, capture_output=True, text=True, env=env)
    assert (no_model.returncode, no_model.stderr.count("\n")) == (2, 1)
    assert '".[local]"' in no_model.stderr


def test_from_a_git_url_with_uvx(repository, work, model):
    uvx = [BIN / "uvx", "--python", sys.executable, "--from", f"git+{repository.as_uri()}"]
    assert answers(model, *uvx, "kernel-agent") != sys.prefix
