"""Give a replay what it needs from other features: the sandbox, and undo's copies of files."""

from pathlib import Path

from kernel_agent.config.settings import Settings
from kernel_agent.events import Emit
from kernel_agent.export.record import RecordedSession
from kernel_agent.export.runner import ReplayConfig
from kernel_agent.features.sandbox import hook as sandboxing
from kernel_agent.features.undo.snapshots import earlier_contents
from kernel_agent.kernels.link import Launch


def replay_config(record: RecordedSession, settings: Settings, emit: Emit) -> ReplayConfig:
    def confine(launch: Launch, scratch: Path) -> Launch:
        return sandboxing.wrap(launch, settings.safety, scratch, record.workspace)

    return ReplayConfig(record, settings, confine, earlier_contents, emit)
