"""The slash commands that every face has."""
