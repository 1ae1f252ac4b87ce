"""Parse a cell's code, and find the names that it reads and changes. Nothing here runs it."""
