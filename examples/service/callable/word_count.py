"""A plain function that logs, asks a person, and leaves a file."""

import csv
from collections import Counter

from kernel_agent.runtime import current_run


def tally(text):
    return Counter(text.lower().split())


def count(text, params):
    with current_run.patch("word_count:tally", results=True):
        counts = tally(text)
    most = int(params.get("top") or input("How many words should I list? "))
    with open("words.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(counts.most_common(most))
    current_run.artifact("words.csv")
    current_run.log(f"Listed {most} of {len(counts)} words.")
    return dict(counts.most_common(most))
