"""Export the cells that matter as a notebook of their own, and prove that it gives the same."""

import asyncio
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal

from kernel_agent.errors import ConfigError
from kernel_agent.export import causes, composing, record, replay, saving
from kernel_agent.export.findings import Finding
from kernel_agent.export.proof import Proof, ProofAttempt
from kernel_agent.export.runner import ReplayConfig
from kernel_agent.notebook import setup
from kernel_agent.notebook.cells import Cell

_NAMED = 6


@dataclass(frozen=True)
class ExportResult:
    output: str
    verdict: Literal["verified", "unverified"] | None = None
    """None for the formats that run nothing."""
    reason: str = ""
    """Why it is unverified."""
    kept: Sequence[str] = ()
    dropped: Sequence[str] = ()
    """Ids of the session's cells."""
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    runs: int = 0
    inputs: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.verdict != "unverified"

    @property
    def summary(self) -> str:
        if self.verdict is None:
            return f"Saved {self.output}"
        share = f"{len(self.kept)} of {len(self.kept) + len(self.dropped)} cells"
        lines = [f"Saved {self.output}, with {share}."]
        if self.ok:
            lines.append("Verified: in a fresh kernel it gave the session's results.")
        else:
            first, *rest = replay.describe(self.findings) or [self.reason]
            lines += [f"Unverified: {first}", *rest]
        return "\n".join([*lines, *self.notes])

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}


async def export(bench: ReplayConfig, path: Path) -> ExportResult:
    recorded, proof = bench.record, Proof(bench, path)
    if not proof.needed:
        raise ConfigError(
            f"No cell of {recorded.notebook.path} succeeded, so there is nothing to keep."
        )
    attempt, reason = await proof.search()
    stage, cells = attempt.stage, attempt.cells
    inputs = await asyncio.to_thread(_inputs, attempt)
    caveats = list(causes.caveats(stage, attempt.kept))
    if composing.uses_rt(attempt.kept):
        caveats.append("It uses `rt`, so its kernel needs the kernel-agent package.")
    for number, cell in enumerate(cells, 1):
        if not reason:
            cell.data.update(outputs=stage.ran[cell.id].outputs)
        _number(cell, number if not reason or record.has_outputs(cell) else None)
    verdict: Literal["verified", "unverified"] = "unverified" if reason else "verified"
    # An unverified notebook shows the session's outputs, so it names the session's packages.
    packages = stage.packages | (recorded.packages if reason else {})
    about = {
        "verdict": verdict,
        **({"reason": reason} if reason else {}),
        "source": recorded.notebook.path.name,
        "date": date.today().isoformat(),
        "packages": packages,
        "inputs": inputs,
        "written": {name: found for name, found in stage.changes.items() if found},
        "tolerance": replay.tolerance(bench),
    }
    footer = composing.markdown(composing.PROVENANCE, _footer(about, caveats, cells))
    meta = {"cwd": setup.relative(recorded.workspace, path), "clean": about}
    saving.save(path, recorded.notebook, [*composing.document(recorded, cells), footer], meta)

    kept = [cell.id for cell in attempt.kept]
    dropped = [c.id for c in proof.flow.cells if c.id not in kept and c.role != "setup"]
    notes = [*replay.how_to_allow(stage), *caveats, *proof.left_out(attempt)]
    found = attempt.findings
    return ExportResult(
        str(path), verdict, reason, kept, dropped, found, notes, proof.runs, inputs, packages
    )


def _number(cell: Cell, count: int | None) -> None:
    cell.data["execution_count"] = count
    for output in cell.outputs:
        if output["output_type"] == "execute_result":
            output["execution_count"] = count


def _inputs(attempt: ProofAttempt) -> dict[str, str]:
    """The hash of each file that the proof read and had not made."""
    stage, found = attempt.stage, {}
    recorded, earlier = stage.bench.record, stage.beginning.files
    read = {name for cell in attempt.kept for name in record.effects(cell, "files_read")}
    for name in sorted(stage.read() | (read & set(recorded.inputs))):
        if name not in earlier:
            is_made = name in stage.changes and name not in recorded.inputs
            found[name] = None if is_made else stage.original_hash(name)
        elif (content := earlier[name]) is not None:
            found[name] = hashlib.sha256(content).hexdigest()
    return {name: value for name, value in found.items() if value}


def _listed(items: Iterable[str]) -> str:
    names = [composing.as_text(item) for item in items]
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def _footer(about: dict[str, Any], caveats: list[str], cells: Sequence[Cell]) -> str:
    words = {word for cell in cells for word in cell.source.replace(".", " ").split()}
    used = [f"{name} {version}" for name, version in about["packages"].items() if name in words]
    python = [f"Python {version}" for version in filter(None, [about["packages"].get("python")])]
    if about["verdict"] == "verified":
        lines = [
            f"Verified on {about['date']}: run from the top in a fresh kernel "
            f"({_listed(python + used)}), this notebook gave the results of the original analysis."
        ]
    else:
        lines = [
            "**Unverified.** The outputs above are those of the original analysis.",
            composing.as_text(about["reason"]),
            f"Cell numbers are those of {composing.as_text(about['source'])}.",
        ]
    lines += [f"It reads {_listed(about['inputs'])}."] * bool(about["inputs"])
    lines += [f"It writes {_listed(sorted(about['written']))}."] * bool(about["written"])
    return "---\n\n" + " ".join([*lines, *(composing.as_text(c.replace("`", "")) for c in caveats)])
