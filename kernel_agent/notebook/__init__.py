"""The notebook: its format, kernel messages as outputs, and the locked atomic store."""
