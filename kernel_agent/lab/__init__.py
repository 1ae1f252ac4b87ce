"""The interfaces inside Jupyter: the panel's server extension, and the `%%ask` magic."""

from typing import Any


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from kernel_agent.lab.extension import PanelExtension

    return [{"module": "kernel_agent.lab.extension", "app": PanelExtension}]
