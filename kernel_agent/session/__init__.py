"""The turn loop, the state that it works on, and the hooks by which features join it."""
