"""Passes that turn standard, foreign and unrolled nodes into ours."""
