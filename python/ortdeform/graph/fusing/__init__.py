"""Passes that make a model with our nodes faster."""
