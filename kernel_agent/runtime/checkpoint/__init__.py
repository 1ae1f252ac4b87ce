"""The kernel's side of checkpoints: pickle the variables, and load them again."""
