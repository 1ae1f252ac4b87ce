"""Observe the files, connections and programs that a cell uses."""
