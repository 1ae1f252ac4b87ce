from kernel_agent.session.hooks import Hook


class Checkpoints(Hook):
    pass
