"""The operators in plain PyTorch, one to a file. They never call the plugin's kernels."""
