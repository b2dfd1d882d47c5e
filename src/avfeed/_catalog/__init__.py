"""The table of items, and the way from a row to its media."""
