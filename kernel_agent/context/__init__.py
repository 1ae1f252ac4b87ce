"""The notebook as the model reads it: messages, clipping and images."""
