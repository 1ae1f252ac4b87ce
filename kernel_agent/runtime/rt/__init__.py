"""The helpers that the model calls as `rt`. `namespace.py` lists them."""
