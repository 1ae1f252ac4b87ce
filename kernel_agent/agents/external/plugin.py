"""`rt.agents`."""

from kernel_agent.plugin import Plugin


class Agents(Plugin):
    pass
