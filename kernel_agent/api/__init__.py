"""What programs and user interfaces call: sessions, sub-agents, replay and export."""

from kernel_agent.api.factory import Sessions
from kernel_agent.plugin_host.sessions import register_factory

register_factory(Sessions())
