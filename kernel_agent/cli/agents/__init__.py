"""The commands that run and score other agents."""
