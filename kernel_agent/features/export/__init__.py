"""A session's side of replay and export. The work itself is done in the `export` package."""
