"""Messages of the Jupyter protocol, as we send them."""

import uuid
from datetime import UTC, datetime
from typing import Any

from kernel_agent.errors import ConfigError
from kernel_agent.kernels.link import Message

KEY = "kernel_agent"
_SESSION = uuid.uuid4().hex


def message(
    kind: str,
    content: dict[str, Any],
    *,
    metadata: dict[str, Any] | None = None,
    parent: Message | None = None,
) -> Message:
    header = {
        "msg_id": uuid.uuid4().hex,
        "msg_type": kind,
        "session": _SESSION,
        "username": "kernel-agent",
        "date": datetime.now(UTC).isoformat(),
        "version": "5.3",
    }
    return {
        "header": header,
        "parent_header": parent["header"] if parent else {},
        "metadata": metadata or {},
        "content": content,
    }


def execute_request(code: str, ours: dict[str, Any], *, silent: bool) -> Message:
    """A request to run code.

    `ours` travels as metadata, which the kernel neither parses as code nor keeps as history.
    """
    content = {
        "code": code,
        "silent": silent,
        "store_history": not silent,
        "user_expressions": {},
        "allow_stdin": not silent,
        "stop_on_error": False,  # Our failure must not abort what the user has queued.
    }
    return message("execute_request", content, metadata={KEY: ours})


def our_payload(reply: dict[str, Any]) -> dict[str, Any] | None:
    """What our runtime attached to an execute reply, if anything."""
    return next((p for p in reply.get("payload", ()) if p.get("source") == KEY), None)


def not_python(kernel: str, language: str) -> ConfigError:
    return ConfigError(
        f"The kernel {kernel} runs {language}, and kernel-agent needs Python. "
        "Choose an IPython kernel."
    )
