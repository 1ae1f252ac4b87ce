"""Score a model on ten easy questions about the penguins table, through the real command line.

    python tests/benchmarks/easy_questions.py [OPTIONS OF ASK]

It uses whichever model is configured, and the embedded one if none is. An answer is right if it
gives the value that pandas computes here, and a cell's output holds that value too.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]
TABLE = "notebooks/penguins.csv"
TARGET = 8


def questions(df):
    gentoo, by_species = df[df.species == "Gentoo"], df.groupby("species")
    return {
        "how many rows are there?": len(df),
        "which island has the most penguins?": df.island.value_counts().idxmax(),
        "what is the mean flipper length of Gentoo penguins?": gentoo.flipper_length_mm.mean(),
        "how many rows have no value for sex?": df.sex.isna().sum(),
        "what is the longest bill length?": df.bill_length_mm.max(),
        "which species has the lowest mean bill depth?": by_species.bill_depth_mm.mean().idxmin(),
        "what is the median body mass of females?": df[df.sex == "female"].body_mass_g.median(),
        "what is the correlation between flipper length and body mass?": (
            df.flipper_length_mm.corr(df.body_mass_g)
        ),
        "how many Adelie penguins were recorded in 2008?": (
            ((df.species == "Adelie") & (df.year == 2008)).sum()
        ),
        "what percentage of the penguins are Chinstrap?": (df.species == "Chinstrap").mean() * 100,
    }


def holds(text, expected):
    if isinstance(expected, str):
        return expected.lower() in text.lower()
    for number in re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", "")):
        # Rounding is fine, within one per cent.
        rounded = round(float(expected), len(number.partition(".")[2]))
        if abs(float(number) - rounded) < 1e-9 and abs(rounded - expected) <= abs(expected) / 100:
            return True
    return False


def is_right(answer, printed, expected, labels):
    # An answer that lists every label must lead with the right one.
    first_label = re.search("|".join(labels), answer, re.IGNORECASE)
    if isinstance(expected, str):
        answer = first_label[0] if first_label else ""
    return holds(answer, expected) and holds(printed, expected)


def ask(question, notebook):
    """The answer, and all that the cells put out."""
    command = [Path(sys.executable).with_name("kernel-agent"), "ask", f"In {TABLE}, {question}"]
    options = ["--json", "--max-steps", "6", "--session", notebook, *sys.argv[1:]]
    done = subprocess.run([*command, *options], cwd=ROOT, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    cells = json.loads(notebook.read_bytes())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    texts = [
        output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs
    ]
    return json.loads(done.stdout)["output"], "\n".join(map("".join, texts))


def main():
    df = pd.read_csv(ROOT / TABLE)
    labels = {*df.species, *df.island}
    marks, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        for number, (question, expected) in enumerate(questions(df).items()):
            start = time.perf_counter()
            answer, printed = ask(question, Path(folder, f"{number}.ipynb"))
            seconds.append(time.perf_counter() - start)
            marks.append(is_right(answer, printed, expected, labels))
            print(f"{'right' if marks[-1] else 'WRONG'} {seconds[-1]:4.0f} s  {question}")
            print(f"    expected {expected}, got: {' '.join(answer.split())}", flush=True)
    print(f"{sum(marks)} of {len(marks)} right; median {statistics.median(seconds):.0f} s each")
    return 0 if sum(marks) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
