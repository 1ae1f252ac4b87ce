"""The `[service]` table."""

from kernel_agent.config.section import Section


class ServiceSettings(Section):
    host: str = "127.0.0.1"
