"""Judge a re-run: which of the session's claims it gave again, and why any did not."""
