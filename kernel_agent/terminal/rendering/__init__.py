"""Turn a session's events into text for the terminal."""
