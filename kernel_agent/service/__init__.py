"""Runs and chats over HTTP, and the daemon. Importing this package loads none of its extras."""
