from kernel_agent.config.section import Section


class ContextSettings(Section):
    pass
