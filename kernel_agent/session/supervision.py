from kernel_agent.session.hooks import Hook


class Supervision(Hook):
    pass
