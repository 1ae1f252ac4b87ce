"""Save the kernel's variables, so that a resumed session has them.

The kernel's side is `runtime/checkpoint/`.
"""
