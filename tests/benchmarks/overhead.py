"""Launch and step times beside a bare kernel: python -m tests.benchmarks.overhead [ROUNDS]"""

import sys

from tests.benchmarks.contest import CONTENDERS, measure, median, rounds

CELLS = [f"x = {n} * 7\nprint(x)" for n in range(51)]


def main(count):
    results = rounds(CONTENDERS, count, lambda command: measure(command, CELLS, expect="350"))
    ours = results["kernel-agent"]
    print(f"{'':<20}{'launch, s':>10}{'ours/it':>9}{'step, ms':>10}{'ours/it':>9}{'host, MB':>10}")
    for name, timings in results.items():
        launch, step = median(timings, "launch"), median(timings, "step")
        print(
            f"{name:<20}{launch:>10.3f}{median(ours, 'launch') / launch:>9.2f}"
            f"{step * 1000:>10.2f}{median(ours, 'step') / step:>9.2f}"
            f"{median(timings, 'memory') / 1e6:>10.0f}"
        )
    print(f"Our first request: {ours[0].first_request:,} bytes")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
