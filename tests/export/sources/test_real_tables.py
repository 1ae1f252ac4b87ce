from collections import Counter

from tests.export.sources.tables import HELD_OUT, measure, rate


def test_few_invented_figures_are_linked_and_few_honest_ones_flagged():
    counts = sum((measure(HELD_OUT, table, 400) for table in HELD_OUT["tables"]), Counter())
    for truth in ("invented", "honest"):
        wrong, total = rate(counts, truth)
        assert total > 500 and wrong <= 0.05 * total, truth
