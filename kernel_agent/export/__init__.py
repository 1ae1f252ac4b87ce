"""Replay a session, and export it for other people."""
