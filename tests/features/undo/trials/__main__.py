import argparse
import os
import sys
import tempfile
from pathlib import Path

from tests.features.undo.trials import cases, docstrings, running
from tests.scripted import ScriptedModel


def main():
    parser = argparse.ArgumentParser(description="Try undo and redo. Exits 1 on a broken promise.")
    parser.add_argument("--cases", type=int, default=100, help="how many to try at most")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--docstrings", action="store_true", help="try libraries' own examples")
    parser.add_argument("--only", default="", metavar="TEXT", help="cases whose code has this")
    args = parser.parse_args()
    found = docstrings.collect() if args.docstrings else cases.generate(args.seed, args.cases)
    chosen = [case for case in found if args.only in f"{case.name} {case.setup} {case.changes}"]
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        for kind in ("CONFIG", "CACHE", "STATE", "DATA"):
            os.environ[f"XDG_{kind}_HOME"] = os.path.join(scratch, kind.lower())
        os.environ.update(KERNEL_AGENT_BASE_URL=model.url, KERNEL_AGENT_MODEL="scripted")
        (work := Path(scratch, "work")).mkdir()
        for verdict in running.try_all(chosen[: args.cases], model, work):
            verdicts.append(verdict)
            if verdict.differs or verdict.faults:
                print(verdict, flush=True)
    print(running.summary(verdicts))
    return int(any(verdict.faults for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
