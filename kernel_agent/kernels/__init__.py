"""Kernels: our own local one, a borrowed one, or one behind a gateway."""

from collections.abc import Mapping
from pathlib import Path

from kernel_agent.config.settings import Settings
from kernel_agent.errors import ConfigError
from kernel_agent.events import Emit
from kernel_agent.kernels.kernel import Kernel
from kernel_agent.kernels.link import Link, Wrap


def open_kernel(
    settings: Settings, cwd: Path, environment: Mapping[str, str], emit: Emit, wrap: Wrap
) -> Kernel:
    """The kernel that the settings select. Nothing starts before `Kernel.ready`."""
    kernel, gateway = settings.kernel, settings.gateway
    if kernel.existing and (gateway.url or kernel.name):
        raise ConfigError("--existing borrows a kernel, so leave out --gateway and --kernel.")
    if gateway.kernel_id and not gateway.url:
        raise ConfigError("--kernel-id names a kernel on a server. Give its URL with --gateway.")
    link: Link
    if gateway.url:
        from kernel_agent.kernels.gateway import GatewayLink

        link = GatewayLink(gateway, kernel)
    elif kernel.existing:
        from kernel_agent.kernels.attached import AttachedLink

        link = AttachedLink(kernel.existing)
    else:
        from kernel_agent.kernels.local import LocalLink

        link = LocalLink(kernel, cwd, environment, emit, wrap)
    return Kernel(link, kernel, emit)
