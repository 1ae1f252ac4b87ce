from kernel_agent.session.hooks import Hook


class Guard(Hook):
    pass
