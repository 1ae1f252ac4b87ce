"""Sessions: the turn loop, and the features that join it at its seams."""
