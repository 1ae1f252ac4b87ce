"""How often invented figures get a link, and honest ones a flag, on real tables.

python -m tests.benchmarks.sources [TABLE.csv ...]
"""

import sys
from collections import Counter
from pathlib import Path

from tests.export.sources.tables import HELD_OUT, TUNING, measure, rate

TRIALS = 1000


def row(name, counts):
    rates = (rate(counts, "invented"), rate(counts, "invented", "share"), rate(counts, "honest"))
    cells = (f"{wrong / total:.1%} of {total:,}" for wrong, total in rates)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main(files):
    groups = {"tuning": (TUNING, TUNING["tables"]), "held-out": (HELD_OUT, HELD_OUT["tables"])}
    if files:
        groups["given"] = (HELD_OUT, files)
    print("| Table | Invented, linked | Of those, made-up percentages | Honest, flagged |")
    print("|---|---|---|---|")
    for group, (wordings, tables) in groups.items():
        total = Counter()
        for table in tables:
            total += (counts := measure(wordings, table, TRIALS))
            row(Path(table).stem, counts)
        row(f"**All {group} tables**", total)


if __name__ == "__main__":
    main(sys.argv[1:])
