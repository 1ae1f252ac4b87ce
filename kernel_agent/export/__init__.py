"""Replay a session, and export it for other people."""

FORMATS = ("clean", "report", "html", "markdown", "script")
