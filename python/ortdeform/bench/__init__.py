"""Timing the plugin beside its peers."""
