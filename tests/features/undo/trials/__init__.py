"""Seeded trials of undo and redo, judged by code that shares nothing with them.

python -m tests.features.undo.trials [--cases N] [--seed N] [--docstrings]
"""
