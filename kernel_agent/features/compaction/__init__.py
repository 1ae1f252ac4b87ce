"""Shorten the history that the model is sent, when it must or when that costs less."""
