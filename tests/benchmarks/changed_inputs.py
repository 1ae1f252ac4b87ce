"""Run generated sessions and their exports on changed inputs, and count where they disagree.

python -m tests.benchmarks.changed_inputs [SEED ...] [--changes N] [--keep DIR] [--plain]

tests/export/judge/pairs.py has the rule. The tests run seeds 0 to 6.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.export.judge import pairs
from tests.export.judge.shell import Shell


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seeds", nargs="*", type=int, default=range(100, 135))
    parser.add_argument("--changes", type=int, default=12, help="pairs for each session")
    parser.add_argument("--keep", type=Path, help="a new folder for the sessions and exports")
    parser.add_argument("--plain", action="store_true", help="never call rt.answer")
    options, counts = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as top, Shell() as shell:
        for kind in ("CONFIG", "STATE"):
            os.environ[f"XDG_{kind}_HOME"] = os.path.join(top, kind.lower())
        for seed in options.seeds:
            folder = (options.keep or Path(top)).resolve() / str(seed)
            folder.mkdir(parents=True)
            judgement = pairs.judge(
                seed, options.changes, shell, folder, plain_replies_only=options.plain
            )
            counts.update(judgement.counts)
            for exception in judgement.exceptions:
                print(f"Seed {seed}: {exception}", flush=True)
    print(dict(sorted(counts.items())))
    return int(counts["exception"] > 0 or counts["verified"] < counts["sessions"])


if __name__ == "__main__":
    sys.exit(main())
