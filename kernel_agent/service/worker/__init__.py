"""The worker: it takes runs from the store, and does each in a kernel of its own."""
