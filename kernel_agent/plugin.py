"""All that a plugin needs. docs/extend/plugins.md shows how to write one."""

from kernel_agent.config.language import Text
from kernel_agent.config.section import Section
from kernel_agent.plugin_host.base import Plugin, action, command, helper
from kernel_agent.plugin_host.host import Host
from kernel_agent.session.commands import Choice, Command, Outcome

__all__ = [
    "Choice",
    "Command",
    "Host",
    "Outcome",
    "Plugin",
    "Section",
    "Text",
    "action",
    "command",
    "helper",
]
