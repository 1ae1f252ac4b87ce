"""The kernel's side of a replay: a scratch copy of the folder, with outside effects blocked."""
