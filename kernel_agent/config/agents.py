"""The `[agents]` table: other makers' agents."""

from kernel_agent.config.section import Section


class AgentsSettings(Section):
    failover: list[str] = []
