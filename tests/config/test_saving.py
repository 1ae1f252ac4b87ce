"""Saving settings changes what was asked for, and nothing else."""

import tomllib
from pathlib import Path

import pytest

from kernel_agent.config import load
from kernel_agent.config.saving import save
from kernel_agent.errors import ConfigError

WRITTEN = """\
# Mine.

level = "fast"  # For now.
levels = { fast = "ollama/small" }

[kernel]
# Long jobs.
cell_timeout = 900  # Seconds.
"""


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_comments_line_endings_and_links_are_kept(tmp_path, start, newline):
    real, link = tmp_path / "dotfile.toml", tmp_path / "config.toml"
    real.write_bytes((start + WRITTEN.replace("\n", newline)).encode())
    link.symlink_to(real)
    save(link, {"kernel.cell_timeout": 60})
    assert real.read_bytes().decode() == WRITTEN.replace("900", "60").replace("\n", newline)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600


def test_keys_are_added_and_removed_and_a_model_replaces_a_level(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(WRITTEN)
    changes = {
        "model": 'a "b"\n[x]',
        'models."gpt-4.1".price.input': 1,
        "kernel.cell_timeout": None,
    }
    save(file, changes | {'models."gpt-4.1".price.output': 2, "levels.deep": "ollama/big"})
    assert tomllib.loads(file.read_text()) == {
        "model": 'a "b"\n[x]',
        "levels": {"fast": "ollama/small", "deep": "ollama/big"},
        "kernel": {},
        "models": {"gpt-4.1": {"price": {"input": 1, "output": 2}}},
    }


def test_a_new_key_stays_out_of_the_templates_commented_tables(tmp_path):
    file = tmp_path / "config.toml"
    file.write_bytes(Path(load.__file__).with_name("template.toml").read_bytes())
    save(file, {"model": "ollama/small"})
    assert tomllib.loads(file.read_text().replace("# [kernel]", "[kernel]"))["model"]


@pytest.mark.parametrize(
    "text, changes, cause",
    [
        (WRITTEN, {"kernel.cell_timeot": 5}, "Did you mean `cell_timeout`"),
        (WRITTEN, {"model": "x", "kernel.cell_timeout": -1}, "greater than 0"),
        (WRITTEN, {"level.deep": 1}, "not a table"),
        (WRITTEN, {"a b": 1}, "not a setting's name"),
        (WRITTEN, {"model": object()}, "cannot be written"),
        ("[kernel\n", {"model": "x"}, "not valid TOML"),
    ],
)
def test_bad_input_leaves_the_file_as_it_was(tmp_path, text, changes, cause):
    file = tmp_path / "config.toml"
    file.write_text(text)
    with pytest.raises(ConfigError, match=cause):
        save(file, changes)
    assert file.read_text() == text
    assert list(tmp_path.iterdir()) == [file]
