"""Track how cells change variables, and restore them for an undo."""
