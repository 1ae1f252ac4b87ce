"""Decide whether two runs gave the same outputs and files."""
