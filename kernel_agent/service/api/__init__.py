"""The HTTP API. It only reads and writes the store, so any number of processes can serve it."""
