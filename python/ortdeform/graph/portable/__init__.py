"""Passes that let a file run without the plugin, or on an old host."""
