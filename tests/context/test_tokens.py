import base64
import io

import PIL.Image
import pytest

from kernel_agent.context.history import History
from kernel_agent.context.tokens import Meter, image_size, text_size
from kernel_agent.messages import Image
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.store import Notebook


def test_chinese_counts_far_more_than_english_of_the_same_length():
    assert text_size("企鹅的平均体重" * 10).tokens > 3 * text_size("penguin" * 10).tokens


def test_an_image_counts_by_its_pixels_and_not_by_its_bytes():
    file = io.BytesIO()
    PIL.Image.new("L", (750, 400)).save(file, "png")
    assert image_size(Image("image/png", base64.b64encode(file.getvalue()).decode())).tokens == 400


def measured(tmp_path, **meta):
    notebook = Notebook(tmp_path / "n.ipynb", missing_ok=True)
    notebook.append(Cell.prose(Role.USER, "word " * 2000))
    notebook.append(Cell.prose(Role.ASSISTANT, "Yes.", **meta))
    return Meter(History(notebook, 20_000), notebook).update(sees_images=True).tokens


def test_the_estimate_follows_the_count_that_the_server_reported(tmp_path):
    assert measured(tmp_path) < 3000
    assert measured(tmp_path, usage={"input_tokens": 5000}) == pytest.approx(5000, abs=40)


@pytest.mark.parametrize(
    "meta",
    [
        {"usage": {"input_tokens": 5000}, "estimated": True},
        {"usage": {"input_tokens": 10}},
        {"usage": {"input_tokens": "many"}},
        {"usage": [5000]},
    ],
)
def test_a_count_that_cannot_be_the_servers_is_ignored(tmp_path, meta):
    assert measured(tmp_path, **meta) == measured(tmp_path)
