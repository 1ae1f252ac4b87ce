"""The slash commands that every face shares."""

import tomllib

import pytest

from kernel_agent import Session
from kernel_agent.errors import ConfigError
from tests.scripted import say
from tests.support import cells, read_valid


def test_models_and_levels_switch_the_live_session(work, model, configure):
    configure('[models.big]\nid = "big-1"\n[levels]\nfast = "small-1"\n')
    model.script(say("a"), say("b"))
    with Session() as session:
        assert [c.value for c in session.command("/models").choices] == ["scripted", "big"]
        session.command("/models big")
        session.ask("One")
        (level,) = session.command("/level").choices
        session.command(f"/level {level.value}")
        with pytest.raises(ConfigError, match="no level `slow`"):
            session.command("/level slow")
        session.ask("Two")
        assert "small-1 (fast)" in session.command("/status").text
    assert [request.body["model"] for request in model.requests] == ["big-1", "small-1"]


def test_config_saves_applies_and_keeps_keys_hidden(work, model, configure):
    file = configure("# Mine.\n")
    with Session(max_steps=3) as session:
        assert "= 7" in session.command("/config budget.max_steps=7").text
        assert "budget.max_steps = 7" in [c.label for c in session.command("/config").choices]
        assert "keep model" in session.command("/config model other").text
        assert "123456789" not in session.command("/config api_key 123456789").text
        assert "123456789" not in session.command("/config api_key").text
        session.command("/config model default")
        with pytest.raises(ConfigError, match="no level"):
            session.command("/config level missing")
        with pytest.raises(ConfigError, match="valid integer"):
            session.command("/config budget.max_steps many")
        chinese = session.command("/config terminal.language").choices[-1]
        assert "保存" in session.command(f"/config {chinese.value}").text
        assert "退出" in session.command("/help").text
        with pytest.raises(ConfigError, match="你是想用 /status"):
            session.command("/statsu")
    assert "# Mine." in file.read_text()
    assert tomllib.loads(file.read_text()) == {
        "api_key": "123456789",
        "budget": {"max_steps": 7},
        "terminal": {"language": "zh"},
    }


def test_save_fork_and_sessions_move_between_notebooks(session, work, model):
    model.script(say("Hello."))
    session.ask("About otters")
    (work / "taken.ipynb").write_text("theirs")
    with pytest.raises(ConfigError, match="exists already"):
        session.command("/save taken")
    session.command('/save "deep/my work"')
    assert session.path == work / "deep" / "my work.ipynb"
    assert not (work / "session.ipynb").exists()
    assert cells(session.path, "setup")[0].metadata.kernel_agent.cwd == ".."

    copy = session.command("/fork ./copy").switch_to
    assert len(read_valid(copy).cells) == len(read_valid(session.path).cells)
    assert not session.command("/sessions badgers").choices
    (choice,) = session.command("/sessions otters").choices
    assert session.command(f"/sessions {choice.value}").switch_to == copy == work / "copy.ipynb"
    assert session.command("/new").new_session
    assert session.command("/exit").exit


def test_vars_lists_variables_until_a_restart(session):
    session.run("sizes = [1, 2, 3]")
    assert session.command("/vars").text.split() == ["sizes", "list", "3"]
    session.command("/restart")
    assert session.command("/vars").text == "No variables."
