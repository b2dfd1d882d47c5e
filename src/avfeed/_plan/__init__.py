"""Decides which items go in which batch, on which rank. It uses only NumPy, and does no I/O."""
