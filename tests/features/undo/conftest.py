import pytest

from kernel_agent import Session


@pytest.fixture
def session(work, model):
    with Session("session.ipynb", mode="auto") as opened:
        yield opened
