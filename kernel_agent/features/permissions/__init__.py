"""Decide whether a cell runs, is asked about or is refused.

The kernel's side is `runtime/policy/`.
"""
