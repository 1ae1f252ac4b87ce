"""Confine a local kernel with the operating system's sandbox."""
