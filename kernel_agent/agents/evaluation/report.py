"""Sum up a run: the pass rate with its interval, steps, tokens and cost."""

import math
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

from kernel_agent.agents.evaluation.results import TaskAttempt
from kernel_agent.messages import Usage

_Z = NormalDist().inv_cdf(0.975)


def interval(rate: float, tasks: int) -> tuple[float, float]:
    """Wilson's 95% interval. Repeats of a task are not independent, so only tasks count."""
    spread = _Z * math.sqrt(rate * (1 - rate) / tasks + (_Z / (2 * tasks)) ** 2)
    centre, scale = rate + _Z**2 / (2 * tasks), 1 + _Z**2 / tasks
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def summarise(attempts: Sequence[TaskAttempt], folder: Path) -> dict[str, Any]:
    """The report of a run. Unscored attempts count as not passed, and also as `errors`."""
    by_task: dict[str, list[TaskAttempt]] = {}
    for attempt in attempts:
        by_task.setdefault(attempt.id, []).append(attempt)
    rate = fmean(fmean(a.passed for a in made) for made in by_task.values())
    rows = [
        {
            "id": name,
            "passed": all(attempt.passed for attempt in made),
            "passes": sum(attempt.passed for attempt in made),
            "output": made[0].output,
            "notebook": _attempt(made[0], folder)["notebook"],
            **_spent(made),
            "attempts": [_attempt(attempt, folder) for attempt in made],
        }
        for name, made in by_task.items()
    ]
    return {
        "passed": sum(attempt.passed for attempt in attempts),
        "total": len(attempts),
        "errors": sum(not attempt.scored for attempt in attempts),
        "pass_rate": rate,
        "interval": [round(bound, 4) for bound in interval(rate, len(by_task))],
        **_spent(attempts),
        "results": str(folder),
        "tasks": rows,
    }


def _attempt(attempt: TaskAttempt, folder: Path) -> dict[str, Any]:
    row = {name: value for name, value in asdict(attempt).items() if name not in ("id", "digest")}
    return row | {"notebook": attempt.notebook and str(folder / attempt.notebook)}


def _spent(attempts: Sequence[TaskAttempt]) -> dict[str, Any]:
    usage = Usage()
    for attempt in attempts:
        # An agent that names no cost has an unknown one.
        given = {"cost": None if attempt.scored else 0.0, **attempt.usage}
        usage += Usage(**{f.name: given[f.name] for f in fields(Usage) if f.name in given})
    return {
        "steps": sum(attempt.steps or 0 for attempt in attempts),
        "tokens": usage.total_tokens,
        "cost": usage.cost,
        "usage": asdict(usage),
        "seconds": round(sum(attempt.seconds for attempt in attempts), 1),
    }
