"""Record what each cell changed, and take a turn's changes back.

The kernel's side is `runtime/effects/` and `runtime/variables/`.
"""
