"""Another program that writes in the workspace, as an editor or a sync tool does.

It works in its current folder until its input closes, and then prints what it has left there.
"""

import json
import os
import select
import sys
from pathlib import Path


def main():
    expected = {"their-log": Path("their-log").read_text()}
    step = 0
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        step += 1
        for name in (f"their-note-{step}", f"data/their-note-{step}", "their-page"):
            Path(name).write_text(f"step {step}")
            expected[name] = f"step {step}"
        Path("their-draft.tmp").write_text(f"draft {step}")
        os.replace("their-draft.tmp", "their-draft")
        expected["their-draft"] = f"draft {step}"
        removed = "their-old" if step == 2 else f"their-note-{step - 3}"
        if step == 2 or step % 5 == 0:
            Path(removed).unlink(missing_ok=True)
            expected[removed] = None
        with open("their-log", "a") as log:
            log.write(f"{step}\n")
        expected["their-log"] += f"{step}\n"
    print(json.dumps(expected))


if __name__ == "__main__":
    main()
