"""Keep the model informed of its kernel, the rules, and what has changed."""
