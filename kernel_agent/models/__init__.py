"""Models: one module per wire format, plus retry and the embedded model."""

from kernel_agent.config.models import LOCAL_PROVIDER, Endpoint
from kernel_agent.models.base import Model


def open_model(endpoint: Endpoint) -> Model:
    """The model behind an endpoint. Nothing is contacted or downloaded yet."""
    if endpoint.provider == LOCAL_PROVIDER:
        from kernel_agent.models.local import open_local_model

        return open_local_model(endpoint)
    from kernel_agent.models.remote import open_remote_model

    return open_remote_model(endpoint)
