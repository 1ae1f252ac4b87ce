"""The mcp plugin."""

from kernel_agent.plugin import Plugin


class Mcp(Plugin):
    pass
