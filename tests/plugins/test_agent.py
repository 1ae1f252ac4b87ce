import datetime
import decimal
import json
import re
import threading

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_agent import Session, replay
from kernel_agent.runtime.rt import values
from tests.gateways import TOKEN, Gateway
from tests.scripted import run, say
from tests.support import cells, read_valid, rerun, wait_for


def by_prompt(model, **scripts):
    """Each agent follows the script whose name its prompt starts with."""

    def step(request):
        name = re.search(rf"^({'|'.join(scripts)})\b", request.text, re.MULTILINE)[1]
        return scripts[name][sum(m["role"] == "assistant" for m in request.messages)]

    model.on("turn", step)


def children(work):
    return sorted((work / "sub-agents").glob("*.ipynb"))


def test_values_go_in_and_come_back_and_every_notebook_re_runs(work, model):
    usage = {"input_tokens": 10, "output_tokens": 1}
    by_prompt(
        model,
        Lead=[
            run(
                "import pandas as pd\ndf = pd.DataFrame({'n': [1, 2]}, index=['a', 'b'])\n"
                "rt.agent('Double it', values={'df': df}, returns='out').loc['b', 'n'].item()",
                "rt.agent.map('Invert {item}', [4, 0], returns='out')",
                usage=usage,
            ),
            say("Done.", usage=usage),
        ],
        Double=[run("out = df * 2", usage=usage), say("Doubled.", usage=usage)],
        Invert=[run("out = 1 / item", usage=usage), say("Tried.", usage=usage)],
    )
    with Session("s.ipynb") as session:
        result = session.ask("Lead.")
    assert (result.steps, result.usage.input_tokens) == (2, 80)
    one, many = cells("s.ipynb")
    assert one.outputs[-1].data["text/plain"] == "4"
    assert re.match(r"0.25\n.*left no variable `out`", many.outputs[-1].data["text/plain"])
    link = re.search(r"\]\((.*)\)", one.outputs[0].data["text/markdown"])[1]
    assert len(children(work)) == 3
    assert read_valid(rerun(work / link))
    assert replay("s.ipynb").verdict == "reproduced"


def test_sub_agents_share_the_budget_the_mode_the_person_and_a_depth(work, model, configure):
    configure("[session]\nmax_depth = 1")
    by_prompt(
        model,
        Lead=[run("rt.agent('Write')", "rt.agent('Spin')"), say("Never.")],
        Write=[run("open('x', 'w')", "rt.agent('Deeper')", "rt.ask('Colour?')"), say("Tried.")],
        Spin=[run(f"{n}") for n in range(9)],
    )
    asked = []
    with Session(
        "s.ipynb", mode="plan", max_steps=5, on_question=lambda q: asked.append(q.text) or "Blue"
    ) as session:
        assert session.ask("Lead.").exit_reason == "max_steps"
    assert len(model.requests) == 5
    assert not (work / "x").exists()
    assert asked == ["A sub-agent (write) asks. Colour?"]
    assert "session.max_depth" in model.requests[2].text
    assert "stopped early (max_steps)" in cells("s.ipynb")[1].outputs[0].evalue


def test_sub_agents_on_a_gateway_stop_when_their_parent_does(work, model, tmp_path):
    by_prompt(
        model,
        Lead=[run("rt.agent('Quick')"), run("rt.agent.map(['Wait a', 'Wait b'])")],
        Quick=[say("Quickly.")],
        Wait=[run("import time; time.sleep(600)")],
    )
    (tmp_path / "gateway").mkdir()
    with Gateway("kernelgateway", tmp_path / "gateway") as gateway:
        with Session("s.ipynb", gateway=gateway.url, gateway_token=TOKEN) as session:
            results = []
            turn = threading.Thread(target=lambda: results.append(session.ask("Lead.")))
            turn.start()
            wait_for(lambda: sum('"running"' in c.read_text() for c in children(work)) == 2)
            session.interrupt()
            turn.join()
            assert results[0].exit_reason == "interrupted"
            wait_for(lambda: len(gateway.kernels()) == 1)
        assert gateway.kernels() == []
    assert cells("s.ipynb")[0].outputs[-1].data["text/plain"] == "Quickly."


def carried(value):
    return values.decode(json.loads(json.dumps(values.encode(value), allow_nan=False)))


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.sampled_from(["$type", "value", "set", ""]),
    st.binary(),
    st.dates(),
    st.datetimes(),
    st.just(decimal.Decimal("1.10")),
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.recursive(
        LEAVES,
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.sets(st.integers())
            | st.dictionaries(st.sampled_from(["$type", "value", "a", 1, (1, 2)]), inner)
        ),
    )
)
def test_a_value_arrives_as_it_was_sent(value):
    assert carried(value) == value


def test_frames_and_arrays_keep_their_types():
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2026-01-01", None]),
            "zoned": pd.to_datetime(["2026-01-01", "2026-07-01"]).tz_localize("Europe/Paris"),
            "span": pd.to_timedelta([1, None], unit="D"),
            "count": pd.array([1, None], dtype="Int64"),
            "kind": pd.Categorical(["a", "b"]),
            "day": [datetime.date(2026, 1, 1), None],
            7: [0.1 + 0.2, np.nan],
        }
    )
    for table in (frame, frame.set_index(["day", 7]).iloc[:1], frame.set_index("when")):
        pd.testing.assert_frame_equal(
            carried(table), table, check_categorical=False, check_column_type=False
        )
    pd.testing.assert_series_equal(carried(frame[7]), frame[7])
    array = np.arange(6, dtype="float32").reshape(2, 3)
    np.testing.assert_array_equal(carried(array), array, strict=True)
