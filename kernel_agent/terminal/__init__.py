"""The interactive terminal interface."""
