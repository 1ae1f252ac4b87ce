"""The features of every session. At each seam they are called in this order."""

from kernel_agent.session.builtin_commands import BuiltinCommands
from kernel_agent.session.checkpoints import Checkpoints
from kernel_agent.session.compaction import Compaction
from kernel_agent.session.effects import Effects
from kernel_agent.session.guard import Guard
from kernel_agent.session.hooks import Hook
from kernel_agent.session.host_calls import CoreCalls
from kernel_agent.session.news import News
from kernel_agent.session.other_sessions import OtherSessions
from kernel_agent.session.plugins.hook import Plugins
from kernel_agent.session.provenance import Provenance
from kernel_agent.session.recall import Recall
from kernel_agent.session.repeats import Repeats
from kernel_agent.session.reporting import Reporting
from kernel_agent.session.rules import Rules
from kernel_agent.session.sandboxing import Sandboxing
from kernel_agent.session.sources import Sources
from kernel_agent.session.spending import Spending
from kernel_agent.session.supervision import Supervision
from kernel_agent.session.titles import Titles
from kernel_agent.session.undo import Undo

FEATURES: tuple[type[Hook], ...] = (
    Titles,
    BuiltinCommands,
    CoreCalls,
    Reporting,
    Recall,
    OtherSessions,
    Guard,
    Sandboxing,
    Effects,
    Undo,
    Provenance,
    Plugins,
    Rules,
    News,
    Checkpoints,
    Repeats,
    Supervision,
    Spending,
    Compaction,
    Sources,
)
