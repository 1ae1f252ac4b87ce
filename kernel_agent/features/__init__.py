"""The features of every session. Each is a `Hook`, and `api/features.py` lists them."""
