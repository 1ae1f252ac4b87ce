"""Honest and invented statements on real tables, to measure how often a figure is linked.

The tables are the Palmer penguins and those that ship inside scikit-learn and Plotly. The
statements are model-written. The matching was tuned on the tables and wordings of `TUNING` alone.
"""

import math
import random
from collections import Counter
from pathlib import Path

import pandas as pd
import plotly.data
from sklearn import datasets

from kernel_agent.export.sources.linking import PrintedNumbers
from kernel_agent.notebook.cells import Cell, Role
from kernel_agent.notebook.outputs import stream

# Other words for a column, which share none with its name where English allows.
OTHER_NAMES = {
    "bill_length_mm": "beak size",
    "bill_depth_mm": "beak thickness",
    "flipper_length_mm": "wing span",
    "body_mass_g": "weight",
    "alcohol": "strength",
    "malic_acid": "tartness",
    "ash": "mineral residue",
    "alcalinity_of_ash": "alkalinity",
    "magnesium": "Mg content",
    "color_intensity": "depth of colour",
    "hue": "tint",
    "proline": "the amino acid",
    "age": "years lived",
    "bmi": "body mass index",
    "bp": "blood pressure",
    "s1": "serum cholesterol",
    "s2": "LDL",
    "s3": "HDL",
    "s6": "blood sugar",
    "sepal length (cm)": "how long the sepals are",
    "sepal width (cm)": "sepal breadth",
    "petal length (cm)": "how long the petals are",
    "petal width (cm)": "petal breadth",
    "Chins": "pull-ups",
    "Situps": "sit-ups",
    "Weight": "body mass",
    "Waist": "girth",
    "Pulse": "heart rate",
    "mean radius": "cell size",
    "mean texture": "grey-scale variation",
    "mean perimeter": "outline",
    "worst area": "the extreme surface",
}
TUNING = {
    "tables": (
        "penguins",
        "wine",
        "tips",
        "gapminder",
        "iris",
        "diabetes",
        "linnerud",
        "breast_cancer",
        "stocks",
        "experiment",
    ),
    "mean": (
        "The mean {a} is {x}.",
        "On average, {a} comes to {x}.",
        "Expect {x} for {a}.",
        "{a} averages {x} across the sample.",
        "I looked at {a}. It is centred on {x}.",
        "| Variable | Mean |\n|---|---|\n| {a} | {x} |",
    ),
    "50%": (
        "The median {a} is {x}.",
        "Half of them have {a} below {x}.",
        "The middle value for {a} sits at {x}.",
        "- **{a}**: median {x}",
    ),
    "std": (
        "The standard deviation of {a} is {x}.",
        "For {a}, values scatter by {x}.",
        "{a} varies quite a bit (SD {x}).",
        "Dispersion in {a} is {x}.",
    ),
    "min": (
        "The lowest {a} is {x}.",
        "{a} starts at {x}.",
        "{a} goes as low as {x}.",
        "No one falls short of {x} on {a}.",
    ),
    "max": (
        "{a} peaks at {x}.",
        "Nothing exceeds {x} in {a}.",
        "The record for {a} is {x}.",
        "At the top end, {a} hits {x}.",
    ),
    "75%": ("The upper quartile of {a} is {x}.",),
    "count": (
        "{a} is known for {x} of them.",
        "There are {x} records with {a}.",
        "We have {x} measurements of {a}.",
    ),
    "head": ("The first row has {a} of {x}.", "One of the opening entries shows {x} for {a}."),
    "corr": (
        "{a} and {b} correlate at {x}.",
        "{a} moves with {b} (r = {x}).",
        "The link between {a} and {b} is {x}.",
        "{a} tracks {b}, with a coefficient of {x}.",
        "Correlation of {a} with {b}: {x}.",
    ),
    "share": (
        "{x} of the variation is down to {a}.",
        "{a} is {x} higher in the top group.",
        "Roughly speaking, {x} of cases are unusual in {a}.",
        "{a} grew {x} over the study.",
    ),
    "25%": ("A quarter of cases have {a} of {x} or less.",),
}
HELD_OUT = {
    "tables": ("election", "carshare"),
    "mean": (
        "Across the table, the average {a} works out at {x}.",
        "**{a}**: mean {x}",
        "Most readings of {a} are near {x}.",
    ),
    "50%": (
        "| Column | Median |\n|---|---|\n| {a} | {x} |",
        "For {a} the median, {x}, is the safer summary.",
    ),
    "std": ("{a} has a standard deviation of {x}.", "Next is {a}. Its spread is {x}."),
    "min": ("The smallest {a} seen is {x}.", "{a} never dips under {x}."),
    "max": ("The maximum of {a} is {x}, which may be an outlier.", "{a} runs all the way to {x}."),
    "75%": ("Three in four cases have {a} of at most {x}.",),
    "count": ("{x} values of {a} are present.",),
    "head": ("In the preview, {a} begins with {x}.",),
    "corr": (
        "{a} is associated with {b} (Pearson {x}).",
        "The correlation between {a} and {b} is {x}.",
        "- {a} vs {b}: {x}",
    ),
    "share": ("{a} accounts for {x} of the total.", "The rate for high {a} is {x}."),
}


def load(name):
    if name == "penguins":
        return pd.read_csv(Path(__file__).parents[3] / "notebooks" / "penguins.csv")
    if name.endswith(".csv"):
        return pd.read_csv(name)
    if not hasattr(datasets, f"load_{name}"):
        return getattr(plotly.data, name)()
    options = {"scaled": False} if name == "diabetes" else {}
    return getattr(datasets, f"load_{name}")(as_frame=True, **options).frame


def _cell(code, frame, printed):
    cell = Cell.code(f"print({code})" if printed else code, Role.CALL)
    with pd.option_context("display.max_columns", 20, "display.width", 80):
        data = {"text/plain": repr(frame), "text/html": frame._repr_html_()}
    shown = {"output_type": "execute_result", "data": data}
    cell.set_outputs([stream(data["text/plain"]) if printed else shown])
    return cell


def _visible(frame):
    """The columns that pandas shows, which are all that an honest answer can quote."""
    names = list(frame.columns)
    return set(names if len(names) <= 20 else names[:10] + names[-10:])


def _written(value, kind, rng):
    """A format for a value: two or three decimals for a correlation, else 2 to 4 digits."""
    if kind == "corr":
        return rng.choice([".2f", ".2f", ".3f"])
    if float(value).is_integer():
        return ",.0f"
    if kind == "mean" and 0 < value < 1:
        return rng.choice([".0%", ".1%", ".2f", ".3f"])
    digits = rng.choice([2, 3, 3, 4])
    return f",.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f"


def measure(wordings, table, trials, seed=0, report=None):
    """Count outcomes by (honest or invented, kind of statement, `how`).

    An invented figure is the true one, off by up to 30% and written in the same sentence, or a
    made-up percentage. One statement in three uses other words for its column, where there are any.
    """
    rng, frame, counts = random.Random(f"{Path(table).stem}{seed}"), load(table), Counter()
    head, summary, corr = frame.head(), frame.describe(), frame.corr(numeric_only=True)
    shown = {"df.head()": head, "df.describe()": summary, "df.corr(numeric_only=True)": corr}
    prompt = Cell.prose(Role.USER, "Describe the data.")
    sessions = [
        (PrintedNumbers(), [prompt, *(_cell(*each, printed) for each in shown.items())])
        for printed in (False, True)
    ]
    columns = sorted(_visible(summary) & _visible(head) - {"year", "target", "sex"})
    kinds = [kind for kind in wordings if kind != "tables"] + ["corr", "mean"]
    for _ in range(trials):
        kind, (a, b) = rng.choice(kinds), rng.sample(columns, 2)
        paraphrased = rng.random() < 1 / 3 and a in OTHER_NAMES
        names = {c: c.removesuffix(" (cm)").removesuffix("_mm").removesuffix("_g") for c in (a, b)}
        names = {c: name.replace("_", " ") for c, name in names.items()}
        if paraphrased:
            names[a] = OTHER_NAMES[a]
        if kind == "share":
            said = {"invented": format(rng.uniform(0.02, 0.98), rng.choice([".0%", ".1%"]))}
        else:
            true = {"corr": corr[a][b], "head": head[a][0]}.get(kind)
            true = summary[a][kind] if true is None else true
            if pd.isna(true):
                continue
            # pandas shows seven digits of a large number, so nobody could honestly quote them all.
            true, unit = (true / 1e6, " million") if abs(true) >= 1e6 else (true, "")
            spec = _written(true, kind, rng)
            said = {"honest": format(true, spec) + unit}
            false = true * rng.uniform(0.7, 1.3)
            if format(false, spec) != format(true, spec) and (kind != "corr" or abs(false) < 1):
                said["invented"] = format(false, spec) + unit
        wording, (numbers, cells) = rng.choice(wordings[kind]), rng.choice(sessions)
        for truth, figure in said.items():
            text = wording.format(a=names[a], b=names[b], x=figure)
            hows = [s["how"] for s in numbers.sources(text, cells) if s["text"] == figure]
            how = hows[-1] if hows else "unchecked"
            counts[truth, kind, how] += 1
            if report and (truth == "honest") != (how in ("printed", "derived")):
                report(truth, how, text)
    return counts


def rate(counts, truth, kind=None):
    """How many honest figures were flagged or invented ones were not, and of how many."""
    wrong = ("possible", "none") if truth == "honest" else ("printed", "derived", "unchecked")
    mine = {k: n for k, n in counts.items() if k[0] == truth and kind in (None, k[1])}
    return sum(n for key, n in mine.items() if key[2] in wrong), sum(mine.values())
