from kernel_agent.session.hooks import Hook


class Provenance(Hook):
    pass
