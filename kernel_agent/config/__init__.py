"""Settings: what they are, where they come from, and which model they select."""
