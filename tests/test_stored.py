"""What earlier versions stored still opens, whole. The run store's test is with the service's."""

import shutil
import tomllib
from pathlib import Path

from pydantic import SecretStr

from kernel_agent import Session, replay
from kernel_agent.config.load import load
from tests.scripted import say
from tests.support import read_valid

STORED = Path(__file__).with_name("stored")


def leaves(table, place=()):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, (*place, key))
        else:
            yield (*place, key), value.get_secret_value() if isinstance(value, SecretStr) else value


def test_a_config_of_0_1_keeps_every_value(work):
    file = STORED / "config-0.1.toml"
    loaded = dict(leaves(load(work, file).settings.model_dump()))
    stored = dict(leaves(tomllib.loads(file.read_text(encoding="utf-8"))))
    assert {place: loaded.get(place) for place in stored} == stored


def test_a_session_of_0_1_reproduces_and_goes_on(work, model):
    path = Path(shutil.copy(STORED / "session-0.1.ipynb", work))
    before = read_valid(path).cells
    assert replay(path).verdict == "reproduced"

    model.script(say("Still 85."))
    with Session(path) as session:
        assert session.ask("Again?").output == "Still 85."
        assert "Report the sales" in session.command("/goal").text
    sent = model.requests[0].text
    for part in ("The region is north", "note = 'mine'", "north 85.0 mine", "Twice that is 85."):
        assert part in sent
    assert "has edited" not in sent
    assert read_valid(path).cells[: len(before)] == before
