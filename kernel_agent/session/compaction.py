from kernel_agent.session.hooks import Hook


class Compaction(Hook):
    pass
