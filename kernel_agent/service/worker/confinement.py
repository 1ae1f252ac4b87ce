"""The settings of a run's session: the service's own, closed to the store and tied to no folder."""

import os
from dataclasses import replace

from kernel_agent.config.load import Loaded
from kernel_agent.errors import ConfigError
from kernel_agent.kernels import environments
from kernel_agent.service.deployment import Deployment, default_stores


def settings_for_runs(deployment: Deployment) -> Loaded:
    loaded, project, service = deployment.loaded, deployment.project, deployment.service
    settings = loaded.settings
    kernel, safety = settings.kernel, settings.safety
    if kernel.existing or settings.gateway.kernel_id:
        raise ConfigError(
            "The service gives each run a new kernel, so leave out --existing and --kernel-id."
        )
    if not settings.gateway.url:
        python = environments.find(project, kernel.python).python
        kernel = kernel.model_copy(update={"python": str(python)})
        hidden = [default_stores(), deployment.store_folder]
        hidden += loaded.files if service.token or service.dsn else ()
        passwords = [os.environ.get("PGPASSFILE", "~/.pgpass")] if service.dsn else []
        # A relative path was meant from the project, and a run works elsewhere.
        theirs = [_from(deployment, path) for path in safety.added_forbidden]
        places = {
            "forbidden": [*safety.forbidden, *theirs, *map(str, hidden), *passwords],
            "allow_write": [_from(deployment, path) for path in safety.allow_write],
        }
        safety = safety.model_copy(update=places)
    changes = {
        "kernel": kernel,
        "safety": safety,
        "session": settings.session.model_copy(update={"titles": False}),
        "undo": settings.undo.model_copy(update={"enabled": False}),
    }
    return replace(loaded, settings=settings.model_copy(update=changes), warnings=())


def _from(deployment: Deployment, path: str) -> str:
    return str(deployment.project / os.path.expanduser(path))
