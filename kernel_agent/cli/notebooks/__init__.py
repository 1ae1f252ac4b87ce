"""The commands that work on a session's notebook, with no turn."""
