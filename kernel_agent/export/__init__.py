"""Replay a session, and export it for other people."""

FORMATS = ("clean", "html", "markdown", "script")
