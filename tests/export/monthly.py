"""A month's sales, and sessions about them, for the tests of reports, later runs and rewrites."""

from kernel_agent import Session
from tests.scripted import run

APRIL = "region,amount,target\nNorth,40,50\nSouth,20,30\nEast,45,60\nWest,64,100\nNorth,7,10\n"
MAY = "region,amount,target\nNorth,30,50\nSouth,25,30\nEast,41,60\nWest,128,100\nCentral,,10\n"
LOAD = "import pandas as pd\ndf = pd.read_csv(source)"
PLAIN_LOAD = "import csv\nrows = list(csv.DictReader(open('sales.csv')))"


def converse(model, *turns, path="session.ipynb"):
    """Record a session. Each turn is a prompt and then steps: code, or `say` for a plain reply."""
    with Session(path, mode="auto") as session:
        for prompt, *steps in turns:
            model.script(*(run(step) if isinstance(step, str) else step for step in steps))
            session.ask(prompt)
    return path
