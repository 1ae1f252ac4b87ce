"""The terminal face. Nothing here is imported until it opens."""
