"""Trying the kernels on this machine: a GPU's before its first session, and all for `check`."""
