"""Tasks, their scoring, and the run that `kernel-agent eval` makes of them."""
