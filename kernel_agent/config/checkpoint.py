from kernel_agent.config.section import Section


class CheckpointSettings(Section):
    pass
