"""Other makers' agents."""
