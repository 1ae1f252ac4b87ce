"""A run on new data: what moved since the last one, and which of the old words still hold."""
