"""Find the figures in an answer, and the cells that they came from."""
