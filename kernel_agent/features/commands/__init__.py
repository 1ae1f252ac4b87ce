"""The slash commands that every user interface has."""
