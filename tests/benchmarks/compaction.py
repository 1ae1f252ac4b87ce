"""The cost of sessions with the judge, beside never compacting and beside the threshold alone.

python -m tests.benchmarks.compaction [short|bulky|medium|long|SESSION.ipynb ...]

Each recorded session is played back through the product, with a simulated provider. Its code is
sent as comments and its outputs are printed, so none of it runs. The four named sessions are
recorded first: real pandas cells on the penguins table, drawn by a seeded script.
"""

import json
import os
import random
import re
import shutil
import sys
import tempfile
from collections import deque
from pathlib import Path

from kernel_agent import Session
from kernel_agent.config.models import Endpoint
from kernel_agent.context import listings, views
from kernel_agent.context.rates import Rates
from kernel_agent.features.compaction.gain import CALLS
from kernel_agent.messages import Usage
from kernel_agent.notebook.store import Notebook
from tests.scripted import ScriptedModel, run, say
from tests.scripted.provider import Provider, verdict
from tests.support import ROOT

WINDOW = 128_000
MODELS = ("claude-sonnet-4-5", "gpt-5", "gpt-4o")
JUDGES = {"accurate": (0, "medium"), "one low": (-1, "medium"), "one high": (1, "medium")}
JUDGES["always exact"] = (0, "exact")
READ_AGAIN = 2
"""Extra calls that the model makes after each summary, to look at earlier outputs."""

MEASURES = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")
CELLS = (
    "part = df.sample({rows}, random_state={seed})\npart.sort_values('{a}')",
    "print(df.sample({rows}, random_state={seed}).to_csv())",
    "print(df.sample({rows}, random_state={seed})[['species', '{a}', '{b}']].to_string())",
    "draw = df.sample(frac=1, replace=True, random_state={seed})\n"
    "by_group = draw.groupby(['species', 'sex'])['{a}']\n"
    "by_group.agg(['count', 'mean', 'std', 'min', 'median', 'max']).round(2)",
    "part = df.sample(200, random_state={seed})\npart.describe().round(2)",
    "part = df.dropna().sample(150, random_state={seed})\npart['{a}'].corr(part['{b}'])",
)
# Turns, calls in a turn, rows in a listing, and the cells to draw from.
SHAPES = {
    "short": (3, (2, 5), (5, 40), CELLS),
    "bulky": (4, (2, 3), (150, 344), CELLS[1:3]),
    "medium": (12, (3, 9), (5, 60), CELLS),
    "long": (50, (3, 15), (5, 60), CELLS),
}


def record(name, folder):
    turns, calls, rows, cells = SHAPES[name]
    draw, path = random.Random(7), folder / f"{name}.ipynb"
    shutil.copy(ROOT / "notebooks" / "penguins.csv", folder)
    with ScriptedModel(run("import pandas as pd\ndf = pd.read_csv('penguins.csv')")) as server:
        options = {"base_url": server.url, "model": "scripted", "context_window": 10**8}
        with Session(path, cwd=folder, **options) as session:
            for _ in range(turns):
                for _ in range(draw.randint(*calls)):
                    a, b = draw.sample(MEASURES, 2)
                    values = {"a": a, "b": b, "rows": draw.randint(*rows)}
                    code = draw.choice(cells).format(seed=draw.randrange(10**6), **values)
                    server.script(run(code, text=f"Next I look at how {a} varies with {b}."))
                server.script(say("The groups differ, and the resamples agree on that. " * 10))
                session.ask(f"How does {a} differ between the species, and is that stable?")
        return path


def read(path):
    """Each turn's prompt and replies, and the outputs that the replies print."""
    turns, outputs, said = [], [], ""
    for cell in Notebook(Path(path)).cells:
        if cell.role == "user":
            turns.append([cell.text, [], "Done."])
        elif cell.role == "assistant" and turns:
            said = turns[-1][2] = cell.text.strip() or "Done."
        elif cell.role == "call" and turns:
            code = "".join(f"#{line}\n" for line in cell.source.splitlines())
            turns[-1][1].append(run(f"{code}play({len(outputs)})", text=said))
            outputs.append(views.render(cell, 19_000))
            said = ""
    return [(prompt, [*calls, say(answer)]) for prompt, calls, answer in turns], outputs


def play(recording, folder, window, price=None, judge=None):
    """Returns the usage of each request. With no `judge`, the threshold alone compacts."""
    turns, outputs = recording
    queue, total = deque(), len(outputs)
    played = 0

    def turn(request):
        nonlocal played
        step = queue.popleft()
        played += bool(step.calls) and "#again" not in step.calls[0][1]
        return step

    def summary(request):
        earlier = range(max(played - 20, 0), played, 20 // READ_AGAIN)
        queue.extendleft(run(f"#again\nplay({number})") for number in earlier)
        return say("finding " * int(re.findall(r"at most (\d+) words", request.last)[-1]))

    def rule(request):
        error, dependency = judge
        bucket = sum(total - played >= edge for edge in (10, 30, 60)) + error
        return verdict(list(CALLS)[min(max(bucket, 0), 3)], dependency)

    config = folder / "config.toml"
    rates = price.model_dump(exclude_none=True) if price else {"input": 1, "output": 1}
    config.write_text(
        f"[session]\ntitles = false\n[context]\njudge = {json.dumps(bool(judge))}\n"
        "[models.scripted.price]\n" + "".join(f"{key} = {rate}\n" for key, rate in rates.items())
    )
    (folder / "outputs.json").write_text(json.dumps(outputs))
    (path := folder / "played.ipynb").unlink(missing_ok=True)
    used = []
    with ScriptedModel(validate=False) as server:
        provider = Provider(server, window, turn, summary, rule, writes=True)
        options = {"base_url": server.url, "model": "scripted", "context_window": window}
        with Session(path, cwd=folder, config=config, max_steps=10**6, **options) as session:
            session.run(
                "import json, pathlib\nall = json.loads(pathlib.Path('outputs.json').read_text())\n"
                "def play(number): print(all[number])"
            )
            for prompt, steps in turns:
                queue.extend(steps)
                used.append(session.ask(prompt).usage)
                server.requests.clear()
                server.all_requests.clear()
    assert not provider.overflows
    return sum(used, Usage())


def compare(path, folder):
    recording = read(path)
    never, threshold = (play(recording, folder, window) for window in (10**8, WINDOW))
    print(f"\n{Path(path).stem}: {len(recording[0])} turns, {len(recording[1])} calls")
    print(f"{'US dollars':18}{'never':>8}{'threshold':>10}" + "".join(f"{j:>17}" for j in JUDGES))
    for model in MODELS:
        price = listings.look_up(Endpoint(provider="custom", model=model)).price(0)
        cost = Rates.of(price).cost
        better = min(cost(never), cost(threshold))
        row = f"{model:18}{cost(never):8.3f}{cost(threshold):10.3f}"
        for judge in JUDGES.values():
            ours = cost(play(recording, folder, WINDOW, price, judge))
            row += f"{ours:8.3f} ({ours / better - 1:+6.1%})"
        print(row, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_CONFIG_HOME=home, XDG_STATE_HOME=home, XDG_DATA_HOME=home)
        print("In brackets: against the cheaper of never and threshold.")
        for name in sys.argv[1:] or SHAPES:
            compare(record(name, Path(scratch)) if name in SHAPES else name, Path(scratch))
