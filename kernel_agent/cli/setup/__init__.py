"""The commands that show and check the set-up."""
