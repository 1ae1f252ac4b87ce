"""The service's own errors. The API answers each with its `status`."""

from kernel_agent.errors import KernelAgentError


class ServiceError(KernelAgentError):
    status = 400


class NotFoundError(ServiceError):
    status = 404


class ConflictError(ServiceError):
    """The run or chat is in no state for this."""

    status = 409


class TooLargeError(ServiceError):
    status = 413


class FullError(ServiceError):
    status = 429


class StoreError(ServiceError):
    """The database is out of reach, or can't be written. It may be back later."""

    status = 503


class FencedError(KernelAgentError):
    """The run is no longer this worker's, so the worker may not write to it."""
